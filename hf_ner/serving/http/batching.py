"""Tagging concurrent requests together, without the large ones holding up the small.

A text is never cut up here, since its entities would then differ from the pipeline's. Instead, requests of like size
share a lane, each lane has a thread, and the operating system shares the processor among those.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from hf_ner.data.writing import Record
from hf_ner.modeling.entities import Recognizer

Found = list[list[Record]]  # the entities of each text

# The largest request of each lane but the last, and the largest batch of each, in bytes of text.
LANE_BYTES = (2_000, 32_000)
_BATCH_BYTES = (8_000, 32_000, 0)
_BYTES_PER_TEXT = 16  # An empty text is work too.


@dataclass(eq=False)
class _Job:
    texts: Sequence[str]
    options: Mapping[str, Any]
    size: int
    # An error is its result too: asyncio would log one that nobody came for, with any text in its message.
    answer: asyncio.Future[Found | Exception]


class Batcher:
    """Runs `ner` for coroutines. A batch is whatever has arrived meanwhile, so a request never waits for company.

    Args:
        ner: The pipeline. Each lane calls it from a thread of its own.
        on_batch: Called with the number of texts in each batch.
    """

    def __init__(self, ner: Recognizer, on_batch: Callable[[int], None]) -> None:
        self._lanes = [_Lane(ner, limit, on_batch) for limit in _BATCH_BYTES]

    async def tag(self, texts: Sequence[str], options: Mapping[str, Any]) -> Found:
        """What `ner(texts, **options)` returns or raises. Cancelling it drops the work that has not begun."""
        size = sum(len(text.encode(errors="replace")) + _BYTES_PER_TEXT for text in texts)
        job = _Job(texts, options, size, asyncio.get_running_loop().create_future())
        result = await self._lanes[bisect_left(LANE_BYTES, size)].run(job)
        if isinstance(result, Exception):
            raise result
        return result


class _Lane:
    def __init__(self, ner: Recognizer, batch_bytes: int, on_batch: Callable[[int], None]) -> None:
        self._ner, self._batch_bytes, self._on_batch = ner, batch_bytes, on_batch
        self._thread = ThreadPoolExecutor(1, "hf-ner")
        self._waiting: dict[_Job, None] = {}
        self._is_busy = False

    async def run(self, job: _Job) -> Found | Exception:
        self._waiting[job] = None
        if not self._is_busy:
            self._is_busy = True
            job.answer.get_loop().call_soon(self._start_batch)  # after the other requests that have just been read
        try:
            return await job.answer
        finally:
            self._waiting.pop(job, None)

    def _start_batch(self) -> None:
        batch = self._take_batch()
        self._is_busy = bool(batch)
        if batch:
            self._on_batch(sum(len(job.texts) for job in batch))
            running = asyncio.get_running_loop().run_in_executor(self._thread, _tag, self._ner, batch)
            running.add_done_callback(partial(self._finish_batch, batch))

    def _take_batch(self) -> list[_Job]:
        """The oldest job, and as many with its options as fit."""
        batch: list[_Job] = []
        size = 0
        for job in self._waiting:
            if batch and job.options != batch[0].options:
                continue
            if batch and size + job.size > self._batch_bytes:
                break
            batch.append(job)
            size += job.size
        for job in batch:
            del self._waiting[job]
        return batch

    def _finish_batch(self, batch: list[_Job], running: asyncio.Future[list[Found | Exception]]) -> None:
        self._start_batch()
        for job, result in zip(batch, running.result(), strict=True):
            if not job.answer.cancelled():
                job.answer.set_result(result)


def _tag(ner: Recognizer, batch: list[_Job]) -> list[Found | Exception]:
    """Each job's result. If the batch fails, its jobs run one by one, so that an error reaches only its own."""
    results: dict[_Job, Found] = {job: [] for job in batch}
    owners: list[_Job] = []

    def texts() -> Iterator[str]:
        for job in batch:
            for text in job.texts:
                if not job.answer.cancelled():
                    owners.append(job)
                    yield text

    try:
        # With no `document_ids`, no text is another's context.
        for index, entities in enumerate(ner(texts(), **batch[0].options)):
            results[owners[index]].append(entities)
        return list(results.values())
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [result for job in batch for result in _tag(ner, [job])]

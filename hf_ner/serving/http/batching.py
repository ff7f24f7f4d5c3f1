"""Tagging concurrent requests together, without the large ones holding up the small.

A text is never cut up here, since its entities would then differ from the pipeline's. Instead, requests of like size
share a lane, each lane has its own threads, and the operating system shares the processor among those.

The lane of the smallest has two threads, and under load each takes half of the requests and half of the cores. One
can then multiply while the other is in Python, or waits for its clients.
"""

import asyncio
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from hf_ner.data.writing import Record
from hf_ner.modeling.entities import Recognizer
from hf_ner.taggers.chat import UnavailableError

T = TypeVar("T")
Found = list[list[Record]]  # the entities of each text

LANE_BYTES = (2_000, 32_000)  # the most text in a request of each lane but the last
_BYTES_PER_TEXT = 16  # An empty text is work too.
_WARM_UP = "Ada Lovelace left Oslo for New York in 1843."


@dataclass(eq=False)
class _Job:
    texts: Sequence[str]
    options: Mapping[str, Any]
    size: int
    # An error is its result too: asyncio would log one that nobody came for, with any text in its message.
    answer: asyncio.Future[Found | Exception]


class _Lane:
    def __init__(self, threads: int, batch_bytes: int) -> None:
        self.threads, self.batch_bytes = [ThreadPoolExecutor(1, "hf-ner") for _ in range(threads)], batch_bytes
        self.waiting: dict[_Job, None] = {}
        self.running: dict[Executor, list[_Job]] = {}
        self.crowd = 0  # how many jobs it had when a batch last ended

    def free_thread(self) -> Executor | None:
        """The one to start a batch on now. The second waits for its share of the crowd, as a small batch costs more."""
        if not self.waiting or (self.running and len(self.waiting) < self.crowd // len(self.threads)):
            return None
        return next((thread for thread in self.threads if thread not in self.running), None)

    def count_jobs(self) -> int:
        return len(self.waiting) + sum(map(len, self.running.values()))

    def take_batch(self) -> list[_Job]:
        """The oldest job, and as many others with its options as fit, up to one thread's share."""
        share = max(self.crowd, self.count_jobs()) / len(self.threads)
        batch: list[_Job] = []
        size = 0
        for job in self.waiting:
            if batch and (len(batch) >= share or size + job.size > self.batch_bytes):
                break
            if not batch or job.options == batch[0].options:
                batch.append(job)
                size += job.size
        for job in batch:
            del self.waiting[job]
        return batch


class Batcher:
    """Runs `ner` for coroutines. A batch is what has arrived meanwhile, so a request to an idle model never waits.

    Args:
        ner: The pipeline, which is warmed up here. Up to four threads call it at once.
        on_batch: Called with the number of texts in each batch.
    """

    def __init__(self, ner: Recognizer, on_batch: Callable[[int], None]) -> None:
        self._ner, self._on_batch = ner, on_batch
        self._lanes = [_Lane(2, batch_bytes=8_000), _Lane(1, batch_bytes=32_000), _Lane(1, batch_bytes=0)]
        _with_threads(partial(ner, _WARM_UP), is_alone=True, is_first=False)  # It compiles kernels and copies weights.

    async def tag(self, texts: Sequence[str], options: Mapping[str, Any]) -> Found:
        """What `ner(texts, **options)` returns or raises. Cancelling it drops the work that has not begun."""
        size = sum(len(text.encode(errors="replace")) + _BYTES_PER_TEXT for text in texts)
        loop, lane = asyncio.get_running_loop(), self._lanes[bisect_left(LANE_BYTES, size)]
        job = _Job(texts, options, size, loop.create_future())
        lane.waiting[job] = None
        if lane.free_thread():
            loop.call_soon(self._start_batches, lane)  # after the other requests that have just been read
        try:
            result = await job.answer
        finally:
            lane.waiting.pop(job, None)
        if isinstance(result, Exception):
            raise result
        return result

    def _start_batches(self, lane: _Lane) -> None:
        while thread := lane.free_thread():
            is_idle = not any(each.running for each in self._lanes)
            lane.running[thread] = batch = lane.take_batch()
            self._on_batch(sum(len(job.texts) for job in batch))
            is_alone = len(lane.threads) == 1 or (is_idle and not lane.waiting and lane.crowd < 2)
            is_first = thread is self._lanes[0].threads[0]
            work = partial(_with_threads, partial(_tag, self._ner, batch), is_alone, is_first)
            results = asyncio.get_running_loop().run_in_executor(thread, work)
            results.add_done_callback(partial(self._end_batch, lane, thread))

    def _end_batch(self, lane: _Lane, thread: Executor, results: asyncio.Future[list[Found | Exception]]) -> None:
        lane.crowd = lane.count_jobs()
        for job, result in zip(lane.running.pop(thread), results.result(), strict=True):
            if not job.answer.cancelled():
                job.answer.set_result(result)
        self._start_batches(lane)


def _with_threads(work: Callable[[], T], is_alone: bool, is_first: bool) -> T:
    """Runs `work` on all of torch's threads or on half.

    OpenMP gives each calling thread workers of its own. Once those outnumber the cores, even idle, all of them sleep
    between operations where they would spin. So only the first thread keeps its workers.
    """
    if "torch" not in sys.modules:
        return work()
    from hf_ner.kernels.threads import end_workers, half_the_threads

    with nullcontext() if is_alone else half_the_threads():
        result = work()
    if not is_first:
        end_workers()
    return result


def _tag(ner: Recognizer, batch: list[_Job]) -> list[Found | Exception]:
    """Each job's result. If the batch fails, the rest run one by one, so that an error reaches only its own job."""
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
    except BaseException as error:
        if len(batch) == 1 or isinstance(error, UnavailableError):
            # A panic in Rust, as in tokenizers, is no `Exception`, and would get past `Guard`.
            failure = error if isinstance(error, Exception) else RuntimeError().with_traceback(error.__traceback__)
            return [failure] * len(batch)
    return [found if len(found) == len(job.texts) else _tag(ner, [job])[0] for job, found in results.items()]

"""Runs at the start of each process of a test's cluster. It records what the workers do, and kills one on cue."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import wrapt

FOLDER = Path(os.environ["WATCH_FOLDER"])


def record(event, **details):
    with (FOLDER / "events.jsonl").open("a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


def pipeline(wrapped, _, args, kwargs):
    record("load")
    return wrapped(*args, **kwargs)


def wait_for_another_worker():
    (FOLDER / f"{os.getpid()}.met").touch()
    deadline = time.monotonic() + 300
    while len(list(FOLDER.glob("*.met"))) < 2:
        assert time.monotonic() < deadline, "No second worker came."
        time.sleep(0.1)


def postprocess(wrapped, _, args, kwargs):
    record("tag", threads=sys.modules["torch"].get_num_threads())
    if args[0].text == "MEET":
        wait_for_another_worker()
    if args[0].text == "KILL Oslo":
        with suppress(FileExistsError):
            (FOLDER / "killed").touch(exist_ok=False)
            record("kill")
            os.kill(os.getpid(), signal.SIGKILL)
    return wrapped(*args, **kwargs)


@wrapt.when_imported("hf_ner.serving.workers")
def watch(workers):
    wrapt.wrap_function_wrapper(workers.ModelOptions, "pipeline", pipeline)
    wrapt.wrap_function_wrapper(workers.Recognizer, "postprocess", postprocess)

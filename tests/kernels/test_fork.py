"""A process that has used a model can fork, as servers and data loaders do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = ["format-2/crf", "format-2/bilstm", "classic-1/template-crf", "onnx-1/crf"]

PROGRAM = """
import multiprocessing, os, signal, sys
import torch
import hf_ner

texts = ["Ada Lovelace left Oslo for New York and Acme Corp. " * 10] * 20  # enough to wake the threads

def entities(threads=None):
    if threads:
        torch.set_num_threads(threads)
    return [[(each["start"], each["end"], each["entity_group"]) for each in found] for found in ner(texts)]

for folder in sys.argv[1:]:
    ner = hf_ner.load(folder)
    expected = entities()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(entities, [None, 2], chunksize=1).get(60) == [expected, expected], folder
    assert torch.get_num_threads() == 2

# A server's worker ends as a program does, which runs the destructors that a pool's worker skips.
if not (child := os.fork()):
    signal.alarm(60)
    sys.exit(torch.get_num_threads() != 1 or entities() != expected)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_forked_workers_find_what_their_parent_found():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}  # spinning would starve others
    command = [sys.executable, "-c", PROGRAM, *(FIXTURES / name for name in MODELS)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr

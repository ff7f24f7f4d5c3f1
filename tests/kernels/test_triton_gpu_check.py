"""scripts/gpu_check.py works, as far as that can be seen without a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from hf_ner.models.classes import MODELS

pytest.importorskip("triton")

SCRIPT = Path(__file__).parents[2] / "scripts" / "gpu_check.py"

# Both runs share a process, since importing takes longer than either.
PROGRAM = """
import runpy, sys

script = sys.argv[1]

def run(*options):
    sys.argv = [script, "--device", "cpu", *options]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as exit:
        print("exit status", exit.code)

run("--only", "kernels", "model", "operations, crf")
print("With a fault:")
backend = sys.modules["hf_ner.kernels.triton_backend"].TritonChain
right = backend.viterbi
backend.viterbi = lambda self, emissions, mask: right(self, emissions.roll(1, 2), mask)
run("--only", "9 tags, results")
"""


def test_it_passes_and_fails_on_a_wrong_result(tmp_path):
    process = subprocess.run([sys.executable, "-c", PROGRAM, SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    sound, faulty = process.stdout.split("With a fault:")
    assert sound.endswith(" 0 failed\nexit status 0\n"), sound
    assert all(f"ok    model {head}," in sound for head in MODELS)
    assert "Mismatched elements" in faulty
    assert faulty.endswith("0 passed, 1 failed\nexit status 1\n")

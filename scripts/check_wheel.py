"""Builds the wheel, installs it outside the checkout, and runs every command on real work in a process of its own.

Run it from the repository's root, with the dev extra installed: `python -m scripts.check_wheel`.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hf_ner.cli.main import COMMANDS
from tests import tiny
from tests.serving.servers import started
from tests.shipping.hub_server import TOKEN, Hub

ROOT = Path(__file__).parents[1]
FILES = {
    "raw.txt": "We met in Oslo.\nAda left Lima.\n",
    "oslo.conll": "We O\nmet O\nin O\nOslo B-LOC\n",
    "places.txt": "Oslo\nLima\n",
    "crfpp.txt": "version: 100\ncost-factor: 1\nmaxid: 2\nxsize: 1\n\nB-LOC\nO\n\nU0:%x[0,0]\n\n0 U0:Oslo\n\n1\n0\n",
}
# Each command, with a text that its output must have. Those of a stage run side by side, on what earlier stages wrote.
STAGES = [
    {
        "train --encoder encoder --train sample --max_steps 2 --output_dir model": "test split",
        "sample data": "",
        "audit sample --model hmm": "suggested_label",
        "inspect sample": "LOC",
        "convert sample/test.jsonl --to conll": "B-LOC",
        "split sample/test.jsonl parts": "validation",
        "annotate raw.txt --dictionary LOC=places.txt": '"LOC"',
        "score sample/test.jsonl sample/test.jsonl": "100.0",
        "import-crfpp crfpp.txt --output_dir imported": "",
    },
    {
        "export model exported": "exported",
        "distill teacher --unlabelled raw.txt --train sample/test.jsonl --model bilstm-crf --max_steps 1 "
        "--output_dir student": "",
        "compress teacher small --unlabelled raw.txt --validation oslo.conll --max_minutes 0.1": "Wrote",
        "evaluate model sample/test.jsonl": "LOC",
        "features imported": "Oslo",
        "serve imported": "Oslo",
    },
    {"predict exported raw.txt": "We met in Oslo.", "push student me/student": "/commit/"},
]


def run(*words: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    command = [str(word) for word in words]
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8", check=False)
    if result.returncode:
        sys.exit(f"{shlex.join(command)} exited with {result.returncode}:\n{result.stderr}")
    return result.stdout


def build_wheel(folder: Path) -> Path:
    """From a copy of the files that git would ship, so that neither an ignored file nor an old build gets in."""
    shipped = "hf_ner", "pyproject.toml", "README.md", "LICENSE"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", *shipped, cwd=ROOT).splitlines()
    names = {name for name in listed if (ROOT / name).exists()}
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ".", cwd=folder)
    (wheel,) = folder.glob("*.whl")
    if missing := names - {*zipfile.ZipFile(wheel).namelist(), *shipped}:
        sys.exit(f"The wheel lacks {', '.join(sorted(missing))}.")
    return wheel


def install(wheel: Path, folder: Path) -> Path:
    """A new environment with the wheel, which borrows the other packages of this one. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", folder, "install", "--no-deps", wheel, cwd=folder, env=outside())
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    return site


def outside() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def main(work: Path) -> None:
    if missing := COMMANDS.keys() - {line.split()[0] for stage in STAGES for line in stage}:
        sys.exit(f"Add a run of {', '.join(sorted(missing))} to STAGES in {__file__}.")
    site = install(build_wheel(work / "source"), work / "venv")
    shutil.copytree(site / "hf_ner/data/sample", work / "sample", ignore=shutil.ignore_patterns("__*"))
    shutil.copytree(ROOT / "tests/fixtures/format-2/crf", work / "teacher")
    tiny.save_encoder(work / "encoder")
    for name, text in FILES.items():
        (work / name).write_text(text, encoding="utf-8")
    hub = Hub()
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    env = outside() | {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(work / "hf"), "OMP_NUM_THREADS": "1"}

    def check(line: str, expected: str) -> None:
        command = [work / "venv/bin/hf-ner", *line.split()]
        if line.startswith("serve "):
            with started(*command, cwd=work, env=env) as server:
                output = server.post("/highlight", {"inputs": "Oslo"}).text if server.get("/").status == 200 else ""
        else:
            output = run(*command, cwd=work, env=env)
        if expected not in output:
            sys.exit(f"hf-ner {line} did not print {expected!r}:\n{output}")
        print(f"ok: hf-ner {line}", flush=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for stage in STAGES:
            list(pool.map(check, stage, stage.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))

"""Remake docs/images/report.png: train on the bundled sample, score its test split, and photograph the page.

Needs Chromium on PATH. Takes a few minutes on a CPU, or seconds with `--model` naming an earlier run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT / "hf_ner" / "data" / "sample"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--window-size=1280,970",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model that was trained on the sample")
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "images" / "report.png")
    args = parser.parse_args()
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or sys.exit("Put chromium on PATH first.")

    with tempfile.TemporaryDirectory() as folder:
        model, page = args.model or Path(folder, "my-model"), Path(folder, "report.html")
        if not args.model:
            hf_ner("train", "--encoder", ENCODER, "--train", SAMPLE, "--output_dir", model)
        hf_ner("evaluate", model, SAMPLE / "test.jsonl", "--html", page)
        photograph(chromium, page, args.output.resolve(), profile=Path(folder, "profile"))
    print(f"Wrote {args.output} ({args.output.stat().st_size // 1000} kB)")


def hf_ner(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "hf_ner", *arguments], check=True)


def photograph(chromium: str, page: Path, image: Path, profile: Path) -> None:
    flags = [*BROWSER_FLAGS, f"--user-data-dir={profile}", f"--screenshot={image}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to start as root without it.
    subprocess.run([chromium, *flags, page.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    main()

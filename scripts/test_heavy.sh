#!/usr/bin/env bash
# Runs the tests that need a large library or program, with all those libraries in one environment. Arguments go to pytest.
# On PATH it needs Java 17 or later, chromium, and llama.cpp's llama-server. It downloads a language model of 270 MB.
set -euo pipefail
source "$(dirname "$0")/setup.sh" dev
for program in java chromium llama-server; do
    command -v "$program" > /dev/null || { echo "Put $program on PATH first." >&2; exit 2; }
done

# GLiNER needs an older transformers, which stays out of .venv.
borrowing_environment build/heavy
python -m pip install --quiet --constraint constraints.txt --editable ".[gliner,presidio,ray,spacy,spark]" gguf playwright
python -m pytest -m heavy "$@"

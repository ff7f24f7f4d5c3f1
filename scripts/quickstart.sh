#!/usr/bin/env bash
# Sets up .venv, fine-tunes a small encoder on the bundled, model-labelled sample, and tags a sentence.
set -euo pipefail
source "$(dirname "$0")/setup.sh" ""
hf-ner train --encoder sentence-transformers/all-MiniLM-L6-v2 --train hf_ner/data/sample --num_train_epochs 5 \
    --output_dir outputs/quickstart --overwrite_output_dir
hf-ner predict outputs/quickstart --text "Marie Curie moved from Warsaw to Paris and joined the Sorbonne."

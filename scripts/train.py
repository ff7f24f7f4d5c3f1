"""`hf-ner train` as a script, for `accelerate launch scripts/train.py CONFIG.yaml [flags]`."""

import sys

from hf_ner.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

"""Reruns rows of the accuracy table, one after another, and files their cards in model_cards/.

python scripts/benchmarks/accuracy.py configs/conll2003-minilm.yaml [CONFIG ...] [the flags of train]
"""

import argparse
import shutil
from pathlib import Path

from hf_ner.cli.main import main
from hf_ner.shipping.cards import CARD_NAME

ROOT = Path(__file__).resolve().parents[2]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    args, flags = parser.parse_known_args()
    for config in args.configs:
        folder = ROOT / "outputs" / config.stem
        if status := main(["train", str(config), *flags, f"--output_dir={folder}"]):
            raise SystemExit(status)
        # A card stands for its config, which further flags would change.
        if not flags:
            shutil.copyfile(folder / CARD_NAME, ROOT / "model_cards" / f"{config.stem}.md")

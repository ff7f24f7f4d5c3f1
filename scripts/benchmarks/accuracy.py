"""Reruns rows of the accuracy table. It prints a line of JSON for each run, and files seed 42's card in model_cards/.

python scripts/benchmarks/accuracy.py configs/conll2003-minilm.yaml [CONFIG ...] [--seeds 42 1 2] [the flags of train]
"""

import argparse
import json
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import hf_ner
from hf_ner.cli.settings import SettingsParser
from hf_ner.shipping.cards import CARD_NAME

ROOT = Path(__file__).resolve().parents[2]
CARD_SEED = 42


def figures(config: Path, seed: int, flags: list[str]) -> dict[str, object]:
    folder = ROOT / "outputs" / (config.stem if seed == CARD_SEED else f"{config.stem}-{seed}")
    settings = SettingsParser().settings([str(config), *flags, f"--output_dir={folder}"])
    # Classic models draw nothing, and take no seed.
    with redirect_stdout(sys.stderr):
        scores = hf_ner.train(**settings, **{} if seed == CARD_SEED else {"seed": seed}).scores
    # A card stands for its config, which further flags would change.
    if seed == CARD_SEED and not flags:
        shutil.copyfile(folder / CARD_NAME, ROOT / "model_cards" / f"{config.stem}.md")
    found = {f"{split} {name}": own[name] for split, own in scores.items() for name in ("f1", "macro_f1")}
    if settings.get("model") in ("span", "layered", "generative", "fragments"):
        report = hf_ner.evaluate(folder, settings["test"]).to_dict()
        found["test inner recall"] = report.get("by_nesting", {}).get("inner", {}).get("recall")
        found["test discontinuous f1"] = report.get("discontinuous", {}).get("f1")
    return {name: round(100 * value, 2) for name, value in found.items() if value is not None}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    parser.add_argument("--seeds", nargs="+", type=int, default=[CARD_SEED])
    args, flags = parser.parse_known_args()
    for seed in args.seeds:
        for config in args.configs:
            print(json.dumps({"config": config.stem, "seed": seed} | figures(config, seed, flags)), flush=True)

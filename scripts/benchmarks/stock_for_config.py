"""F1 of the stock recipe with a config's encoder, whole data, epochs, rate and batch size, as one line of JSON."""

import argparse
import json
import sys
import tempfile
from contextlib import redirect_stdout

from beside_stock import SHARED_ARGUMENTS, stock

from hf_ner import NerTrainingArguments
from hf_ner.cli.settings import SettingsParser
from hf_ner.data.reading import read_examples
from hf_ner.kernels.cpu_layers import has_native_bf16


def stock_scores(config: str, flags: list[str]) -> dict[str, float]:
    settings = SettingsParser().settings([config, *flags])
    splits = {name: list(read_examples(settings[name])) for name in ("train", "validation", "test")}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        # The warm-up, weight decay and precision that hf-ner takes by default.
        ours = NerTrainingArguments(folder)
        arguments = {"warmup_steps": ours.warmup_steps, "weight_decay": 0.01, "bf16": has_native_bf16(ours.device)}
        arguments |= {name: settings[name] for name in (*SHARED_ARGUMENTS, "seed", "max_steps") if name in settings}
        scores = stock(
            settings["encoder"], splits, output_dir=folder, use_cpu=ours.use_cpu, disable_tqdm=True, **arguments
        )
    return {split: round(100 * f1, 2) for split, f1 in scores.items()} | arguments


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config", help="It must state the three splits, the epochs, the rate and the batch size.")
    args, flags = parser.parse_known_args()
    print(json.dumps(stock_scores(args.config, flags)))

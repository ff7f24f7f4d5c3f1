"""Time and memory for one text of 100 kB and one of 1 MB, for each head."""

import argparse
import ctypes
import re
import tempfile
from functools import partial
from pathlib import Path

from common import print_table, save_small_encoder, seconds

import hf_ner
from hf_ner.models.classes import MODELS

SIZES = (100_000, 1_000_000)
RUNS = 3


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def extra_megabytes(ner: hf_ner.NerPipeline, text: str) -> tuple[float, int]:
    """The peak that tagging adds, and the entities that it finds. Linux with glibc only."""
    ctypes.CDLL(None).malloc_trim(0)  # What earlier runs left free would be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, count = megabytes("VmRSS"), len(ner(text))
    return megabytes("VmHWM") - before, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", nargs="+", choices=MODELS, default=list(MODELS))
    data = hf_ner.load_ner_dataset(hf_ner.sample_path())["train"]
    passage, rows = " ".join(data["text"]) + " ", []
    short, long = ((passage * (size // len(passage) + 1))[:size] for size in SIZES)
    with tempfile.TemporaryDirectory() as folder:
        encoder = save_small_encoder(Path(folder, "encoder"))
        for name in parser.parse_args().heads:
            # Trained a little, so that it finds entities at a lifelike rate.
            model = MODELS[name].from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(data))
            args = hf_ner.NerTrainingArguments(Path(folder, name), num_train_epochs=5, save_strategy="no")
            hf_ner.NerTrainer(model, args, train_dataset=data).train()
            ner = hf_ner.NerPipeline(model)
            long_time, short_time = (min(seconds(partial(ner, text)) for _ in range(RUNS)) for text in (long, short))
            memory, count = extra_megabytes(ner, long)
            times = [f"{short_time:.2f} s", f"{long_time:.2f} s", f"{long_time / short_time:.1f}×"]
            rows.append([name, *times, f"{memory:.0f} MB", f"{count:,}"])
    print_table(["head", "100 kB", "1 MB", "ratio", "extra memory at 1 MB", "entities"], rows)


if __name__ == "__main__":
    main()

"""Time and memory for one text of 100 kB and one of 1 MB, for each head."""

import re
import tempfile
from functools import partial
from pathlib import Path

from common import print_table, save_small_encoder, seconds

import hf_ner
from hf_ner.models.classes import MODELS

SIZES = (100_000, 1_000_000)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    data = hf_ner.load_ner_dataset(hf_ner.sample_path())["train"]
    passage, rows = " ".join(data["text"]) + " ", []
    with tempfile.TemporaryDirectory() as folder:
        encoder = save_small_encoder(Path(folder, "encoder"))
        for name, model_class in MODELS.items():
            # Trained a little, so that it finds entities at a lifelike rate.
            model = model_class.from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(data))
            args = hf_ner.NerTrainingArguments(Path(folder, name), num_train_epochs=5, save_strategy="no")
            hf_ner.NerTrainer(model, args, train_dataset=data).train()
            ner, found = hf_ner.NerPipeline(model), []
            short, long = ((passage * (size // len(passage) + 1))[:size] for size in SIZES)
            ner(passage)
            short_time = sum(seconds(partial(ner, short)) for _ in range(3)) / 3
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before = megabytes("VmRSS")
            long_time = seconds(lambda ner=ner, long=long, found=found: found.extend(ner(long)))
            times = [f"{short_time:.2f} s", f"{long_time:.2f} s", f"{long_time / short_time:.1f}×"]
            rows.append([name, *times, f"{megabytes('VmHWM') - before:.0f} MB", f"{len(found):,}"])
    print_table(["head", "100 kB", "1 MB", "ratio", "extra memory at 1 MB", "entities"], rows)


if __name__ == "__main__":
    main()

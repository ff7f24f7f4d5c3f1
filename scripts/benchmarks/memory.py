"""Peak memory of `hf-ner train` and `hf-ner predict` on conll2003's training set, once and ten times over."""

import gzip
import os
import tempfile
from pathlib import Path

from common import conll, peak_megabytes, print_table, save_small_encoder


def main() -> None:
    peaks: dict[str, list[float]] = {"train": [], "predict": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["HF_DATASETS_CACHE"] = str(folder / "cache")
        encoder, content = save_small_encoder(folder / "encoder"), gzip.decompress(conll("eng.train.gz").read_bytes())
        for copies in (1, 10):
            data, model = folder / f"{copies}.conll", folder / f"model-{copies}"
            data.write_bytes(content * copies)
            flags = ["--encoder", encoder, "--num_train_epochs", 1, "--per_device_train_batch_size", 64]
            peaks["train"].append(peak_megabytes("train", "--train", data, "--output_dir", model, *flags))
            peaks["predict"].append(peak_megabytes("predict", model, data))
    print_table(
        ["command", "1×", "10×", "growth"],
        (
            [name, f"{once:.0f} MB", f"{tenfold:.0f} MB", f"{tenfold / once - 1:.0%}"]
            for name, (once, tenfold) in peaks.items()
        ),
    )


if __name__ == "__main__":
    main()

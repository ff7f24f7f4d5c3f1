"""What each process does in test_distributed.py: `two_ranks.py ENCODER FOLDER`. It also runs alone, as the oracle."""

import os
import sys
from pathlib import Path

import torch

import hf_ner
from hf_ner.training.rows import RowBuilder
from tests import tiny

HEADLINE_HEADS = ("crf", "span", "hierarchical")
# In order, the second process's first batch has no entity.
TEXTS = ["We met in [Oslo|LOC]", "[Ada Lovelace|PER] left [Acme|ORG] for [New York|LOC].", "Nothing here.", "x x"]


def one_step(head, encoder, folder, processes):
    data = hf_ner.load_ner_dataset(train=folder / "train.jsonl", validation=folder / "validation.jsonl")
    arguments = {"per_device_train_batch_size": 4 // processes, "train_sampling_strategy": "sequential"}
    output_dir = folder / f"{head}-{processes}"
    run = tiny.trainer(
        head, encoder, output_dir, *data.values(), {"dropout": 0, "word_dropout": 0}, max_steps=1, **arguments
    )
    run.add_callback(gradients := tiny.Gradients())
    run.train()
    return {"gradients": gradients.values, "scores": run.scores, "gold": len(run.predict(data["validation"]).label_ids)}


def main(encoder, folder):
    written, prepared, make_rows = [], [], RowBuilder.__call__
    RowBuilder.__call__ = lambda *args: prepared.append(1) or make_rows(*args)
    sys.addaudithook(lambda event, args: event == "open" and "w" in str(args[1]) and written.append(str(args[0])))
    results = {head: one_step(head, encoder, folder, processes=2) for head in HEADLINE_HEADS}
    results |= {"prepared": len(prepared), "written": [path for path in written if path.startswith(str(folder))]}
    torch.save(results, folder / f"rank-{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

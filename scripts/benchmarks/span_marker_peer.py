"""SpanMarker's side of span.py. It runs in SpanMarker's own environment: sentences on stdin, seconds on stdout."""

import json
import sys
import tempfile
import time

from datasets import Dataset
from span_marker import SpanMarkerModel, Trainer
from transformers import TrainingArguments

request = json.load(sys.stdin)
tags = ["O", *(f"{prefix}-{label}" for label in request["labels"] for prefix in "BI")]
data = Dataset.from_dict(
    {"tokens": request["tokens"], "ner_tags": [[tags.index(tag) for tag in row] for row in request["tags"]]}
)
model = SpanMarkerModel.from_pretrained(request["encoder"], labels=tags)
with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(folder, num_train_epochs=1, save_strategy="no", report_to="none")
    trainer = Trainer(model, args, train_dataset=data)
    training = trainer.train().metrics["train_runtime"]
model.predict(request["tokens"][:1])
start = time.perf_counter()
model.predict(request["tokens"])
print(json.dumps({"train": training, "predict": time.perf_counter() - start}))

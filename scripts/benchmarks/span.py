"""The span model's speed beside SpanMarker's, with the same encoder and each at its defaults."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from common import MINILM, encoder_operations, matmul_peak, print_table, seconds, sentences, tokens_and_tags
from datasets import Dataset

import hf_ner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of an environment with span_marker and transformers 4")
    parser.add_argument("--encoder", default=MINILM)
    args = parser.parse_args()

    # SpanMarker pads every input to one length, so its rate does not depend on how many sentences it gets.
    examples = sentences("eng.train.gz", 800)
    tokens, tags = zip(*map(tokens_and_tags, examples), strict=True)
    data = Dataset.from_dict({"tokens": tokens, "ner_tags": tags})
    labels = hf_ner.entity_labels(data)
    request = json.dumps({"encoder": args.encoder, "labels": labels, "tokens": tokens[:25], "tags": tags[:25]})
    command = [args.python, Path(__file__).with_name("span_marker_peer.py")]
    output = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True).stdout
    peer = {work: sum(map(len, tokens[:25])) / time for work, time in json.loads(output.splitlines()[-1]).items()}

    model = hf_ner.BertSpanForNestedNER.from_encoder_pretrained(args.encoder, labels=labels)
    with tempfile.TemporaryDirectory() as folder:
        training = hf_ner.NerTrainingArguments(folder, num_train_epochs=1, save_strategy="no")
        times = {"train": hf_ner.NerTrainer(model, training, train_dataset=data).train().metrics["train_runtime"]}
    model.predict(examples[0].text)
    times["predict"] = seconds(lambda: model.predict([example.text for example in examples]))

    words, peak = sum(map(len, tokens)), matmul_peak()
    forward = encoder_operations(model, model.tokenizer, examples)
    rows = []
    for work, passes in (("train", 3), ("predict", 1)):
        rate, share = words / times[work], passes * forward / times[work] / peak
        rows.append([work, f"{peer[work]:,.1f}", f"{rate:,.0f}", f"{rate / peer[work]:.0f}×", f"{share:.0%}"])
    print_table(["work", "SpanMarker words/s", "hf-ner words/s", "ratio", "hf-ner's share of peak"], rows)


if __name__ == "__main__":
    main()

# Nested Chinese medical text, for the medical recipe. recipes/medical_findings/prepare.py writes the data.
model: span
encoder: google-bert/bert-base-chinese
train: outputs/corpora/cmeee/train.jsonl
test: outputs/corpora/cmeee/test.jsonl
validation_share: 0.05
num_train_epochs: 5
language: zh
dataset_name: cmeee
output_dir: outputs/cmeee

# Diseases in English abstracts, for the medical recipe. recipes/medical_findings/prepare.py writes the data.
model: crf
encoder: google-bert/bert-base-uncased
train: outputs/corpora/ncbi-disease/train.jsonl
validation: outputs/corpora/ncbi-disease/validation.jsonl
test: outputs/corpora/ncbi-disease/test.jsonl
# An abstract spells an abbreviation out once, so the encoder reads it whole.
window_size: 512
per_device_train_batch_size: 3
train_sampling_strategy: group_by_length
learning_rate: 8e-5
vary_case: 0
add_signs: 0
num_train_epochs: 4
language: en
dataset_name: ncbi-disease
output_dir: outputs/ncbi-disease

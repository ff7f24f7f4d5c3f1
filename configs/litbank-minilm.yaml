# Nested entities in whole chapters of fiction, read from brat folders.
model: span
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/litbank
learning_rate: 2e-4
num_train_epochs: 1
per_device_train_batch_size: 4
language: en
dataset_name: litbank
output_dir: outputs/litbank-minilm

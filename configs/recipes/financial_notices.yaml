# Companies, executives and amounts in English notices. Paths start at the repository's root.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: recipes/financial_notices/data
replace_mentions: 0.5
num_train_epochs: 12
per_device_train_batch_size: 8
language: en
dataset_name: model-labelled-financial-notices
output_dir: outputs/financial_notices

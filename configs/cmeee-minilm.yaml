# Nested Chinese medical text, from raw characters. The corpus is one file, so part of it is held out.
model: span
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
train: ${HF_NER_CORPORA}/cmeee/CMeEE-V2_dev.json.gz
validation_share: 0.05
num_train_epochs: 1
per_device_train_batch_size: 8
language: zh
dataset_name: cmeee
output_dir: outputs/cmeee-minilm

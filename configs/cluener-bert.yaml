# Flat Chinese news with ten types. The test labels are not public, so the model is chosen on a slice of the
# training file and scored on the development file.
model: span
encoder: google-bert/bert-base-chinese
train: ${HF_NER_CORPORA}/cluener2020/train.json.gz
test: ${HF_NER_CORPORA}/cluener2020/dev.json
validation_share: 0.05
preset: accurate
per_device_train_batch_size: 32
num_train_epochs: 4
language: zh
dataset_name: cluener2020
output_dir: outputs/cluener-bert

# Adverse drug reactions in English forum posts. One entity in nine is discontinuous.
model: fragments
encoder: google-bert/bert-base-cased
train: ${HF_NER_CORPORA}/cadec/train.json.gz
validation: ${HF_NER_CORPORA}/cadec/dev.json.gz
test: ${HF_NER_CORPORA}/cadec/test.json.gz
preset: accurate
num_train_epochs: 6
language: en
dataset_name: cadec
output_dir: outputs/cadec-bert

# Flat English news at full size, with each sentence read in its document. A row holds about seven sentences.
model: crf
encoder: google-bert/bert-base-cased
train: ${HF_NER_CORPORA}/conll2003/eng.train.gz
validation: ${HF_NER_CORPORA}/conll2003/eng.testa
test: ${HF_NER_CORPORA}/conll2003/eng.testb
document_context: true
window_size: 256
per_device_train_batch_size: 8
train_sampling_strategy: group_by_length  # rows this long leave no room to pack
preset: accurate
num_train_epochs: 5
language: en
dataset_name: conll2003
output_dir: outputs/conll2003-bert

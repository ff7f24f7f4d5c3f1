# conll2003-minilm.yaml, with each sentence read in its document. A row holds about four sentences.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/conll2003/eng.train.gz
validation: ${HF_NER_CORPORA}/conll2003/eng.testa
test: ${HF_NER_CORPORA}/conll2003/eng.testb
document_context: true
per_device_train_batch_size: 4
learning_rate: 2e-4
num_train_epochs: 3
language: en
dataset_name: conll2003
output_dir: outputs/conll2003-minilm-context

# Flat English news, on a small encoder.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/conll2003/eng.train.gz
validation: ${HF_NER_CORPORA}/conll2003/eng.testa
test: ${HF_NER_CORPORA}/conll2003/eng.testb
language: en
dataset_name: conll2003
output_dir: outputs/conll2003-minilm

# Adverse drug reactions in English forum posts. One entity in nine is discontinuous.
model: fragments
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/cadec/train.json.gz
validation: ${HF_NER_CORPORA}/cadec/dev.json.gz
test: ${HF_NER_CORPORA}/cadec/test.json.gz
language: en
dataset_name: cadec
output_dir: outputs/cadec-minilm

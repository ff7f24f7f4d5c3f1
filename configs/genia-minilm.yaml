# Nested biomedical English. Also for --model layered and --model generative.
model: span
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/genia/train.jsonl.gz
test: ${HF_NER_CORPORA}/genia/test.jsonl.gz
language: en
dataset_name: genia
output_dir: outputs/genia-minilm

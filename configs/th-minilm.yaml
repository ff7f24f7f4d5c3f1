# 1,200 sentences of raw Thai.
model: crf
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
train: ${HF_NER_CORPORA}/languages/th-train.jsonl.gz
validation: ${HF_NER_CORPORA}/languages/th-dev.jsonl.gz
test: ${HF_NER_CORPORA}/languages/th-test.jsonl.gz
num_train_epochs: 4
language: th
dataset_name: thai-ner-sample
output_dir: outputs/th-minilm

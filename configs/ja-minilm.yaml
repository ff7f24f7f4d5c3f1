# 1,200 sentences of raw Japanese.
model: crf
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
train: ${HF_NER_CORPORA}/languages/ja-train.jsonl.gz
validation: ${HF_NER_CORPORA}/languages/ja-dev.jsonl.gz
test: ${HF_NER_CORPORA}/languages/ja-test.jsonl.gz
num_train_epochs: 4
language: ja
dataset_name: ner-wikipedia-sample
output_dir: outputs/ja-minilm

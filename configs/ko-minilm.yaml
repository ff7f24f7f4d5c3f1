# 1,200 sentences of raw Korean.
model: crf
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
train: ${HF_NER_CORPORA}/languages/ko-train.jsonl.gz
validation: ${HF_NER_CORPORA}/languages/ko-dev.jsonl.gz
test: ${HF_NER_CORPORA}/languages/ko-test.jsonl.gz
num_train_epochs: 4
language: ko
dataset_name: klue-ner-sample
output_dir: outputs/ko-minilm

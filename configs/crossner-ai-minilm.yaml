# Few labels: 100 English sentences on artificial intelligence.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/crossner/ai/train.txt
validation: ${HF_NER_CORPORA}/crossner/ai/dev.txt
test: ${HF_NER_CORPORA}/crossner/ai/test.txt
language: en
dataset_name: crossner-ai
output_dir: outputs/crossner-ai-minilm

# Few labels: 100 English sentences on literature.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/crossner/literature/train.txt
validation: ${HF_NER_CORPORA}/crossner/literature/dev.txt
test: ${HF_NER_CORPORA}/crossner/literature/test.txt
language: en
dataset_name: crossner-literature
output_dir: outputs/crossner-literature-minilm

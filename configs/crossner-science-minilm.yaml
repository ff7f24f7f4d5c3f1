# Few labels: 200 English sentences on science.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/crossner/science/train.txt
validation: ${HF_NER_CORPORA}/crossner/science/dev.txt
test: ${HF_NER_CORPORA}/crossner/science/test.txt
language: en
dataset_name: crossner-science
output_dir: outputs/crossner-science-minilm

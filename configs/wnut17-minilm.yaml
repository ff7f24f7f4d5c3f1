# Rare and new names in English social media.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/wnut17/wnut17train.conll
validation: ${HF_NER_CORPORA}/wnut17/emerging.dev.conll
test: ${HF_NER_CORPORA}/wnut17/emerging.test.annotated
language: en
dataset_name: wnut17
output_dir: outputs/wnut17-minilm

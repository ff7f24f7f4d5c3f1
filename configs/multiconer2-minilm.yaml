# 33 fine types under 6 parents.
model: hierarchical
encoder: sentence-transformers/all-MiniLM-L6-v2
hierarchy: ${HF_NER_CORPORA}/multiconer2/hierarchy.yaml
train: ${HF_NER_CORPORA}/multiconer2/en-train.conll.gz
test: ${HF_NER_CORPORA}/multiconer2/en-heldout.conll
language: en
dataset_name: multiconer2
output_dir: outputs/multiconer2-minilm

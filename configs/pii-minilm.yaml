# Personal data in synthetic English sentences.
model: crf
encoder: sentence-transformers/all-MiniLM-L6-v2
train: ${HF_NER_CORPORA}/pii/train.json.gz
validation: ${HF_NER_CORPORA}/pii/dev.json.gz
num_train_epochs: 10
output_dir: outputs/pii-minilm

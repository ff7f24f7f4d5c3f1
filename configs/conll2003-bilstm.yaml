# Flat English news, with no pretrained weights of any kind.
model: bilstm-crf
train: ${HF_NER_CORPORA}/conll2003/eng.train.gz
validation: ${HF_NER_CORPORA}/conll2003/eng.testa
test: ${HF_NER_CORPORA}/conll2003/eng.testb
language: en
dataset_name: conll2003
output_dir: outputs/conll2003-bilstm

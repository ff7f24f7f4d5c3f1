# Companies, people and positions in Chinese news, for the finance recipe. ../cluener-bert.yaml trains for longer.
# The test labels are not public, so the development file is the test set.
model: crf
encoder: google-bert/bert-base-chinese
train: ${HF_NER_CORPORA}/cluener2020/train.json.gz
test: ${HF_NER_CORPORA}/cluener2020/dev.json
validation_share: 0.05
flatten: outer
learning_rate: 8e-5
num_train_epochs: 1
language: zh
dataset_name: cluener2020
output_dir: outputs/cluener

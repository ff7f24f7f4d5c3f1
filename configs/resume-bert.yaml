# Flat Chinese resumes. On a CPU, leave the preset out and train for one epoch, which takes minutes.
model: crf
encoder: google-bert/bert-base-chinese
train: ${HF_NER_CORPORA}/resume/train.char.bmes.gz
validation: ${HF_NER_CORPORA}/resume/dev.char.bmes
test: ${HF_NER_CORPORA}/resume/test.char.bmes
preset: accurate
num_train_epochs: 5
language: zh
dataset_name: resume
output_dir: outputs/resume-bert

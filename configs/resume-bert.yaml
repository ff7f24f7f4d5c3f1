# Flat Chinese resumes. One epoch is what a CPU affords; on a GPU, leave num_train_epochs out.
model: crf
encoder: google-bert/bert-base-chinese
train: ${HF_NER_CORPORA}/resume/train.char.bmes.gz
validation: ${HF_NER_CORPORA}/resume/dev.char.bmes
test: ${HF_NER_CORPORA}/resume/test.char.bmes
num_train_epochs: 1
bf16: true
language: zh
dataset_name: resume
output_dir: outputs/resume-bert

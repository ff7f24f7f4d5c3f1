# Flat Chinese resumes, with no pretrained weights of any kind.
model: bilstm-crf
train: ${HF_NER_CORPORA}/resume/train.char.bmes.gz
validation: ${HF_NER_CORPORA}/resume/dev.char.bmes
test: ${HF_NER_CORPORA}/resume/test.char.bmes
language: zh
dataset_name: resume
output_dir: outputs/resume-bilstm

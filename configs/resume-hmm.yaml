# Flat Chinese resumes, with an HMM of characters. It needs no GPU and no download.
model: hmm
train: ${HF_NER_CORPORA}/resume/train.char.bmes.gz
validation: ${HF_NER_CORPORA}/resume/dev.char.bmes
test: ${HF_NER_CORPORA}/resume/test.char.bmes
language: zh
dataset_name: resume
output_dir: outputs/resume-hmm

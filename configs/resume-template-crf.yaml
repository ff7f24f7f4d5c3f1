# Flat Chinese resumes, with a CRF over the default template for characters. It needs no GPU and no download.
model: template-crf
train: ${HF_NER_CORPORA}/resume/train.char.bmes.gz
validation: ${HF_NER_CORPORA}/resume/dev.char.bmes
test: ${HF_NER_CORPORA}/resume/test.char.bmes
language: zh
dataset_name: resume
output_dir: outputs/resume-template-crf

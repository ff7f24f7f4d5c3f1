# Findings that hold a body part and a disease or symptom, in Chinese. Paths start at the repository's root.
model: span
encoder: google-bert/bert-base-chinese
train: recipes/medical_findings/data
replace_mentions: 0.5
max_span_width: 16
num_train_epochs: 10
per_device_train_batch_size: 8
# An epoch of this sample takes seconds, so a checkpoint of a gigabyte after each is not worth writing.
eval_strategy: no
save_strategy: no
language: zh
dataset_name: model-labelled-medical-findings
output_dir: outputs/medical_findings

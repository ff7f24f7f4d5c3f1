# Brands, categories, model numbers and other details in Chinese product titles, for the shop recipe.
model: crf
encoder: google-bert/bert-base-chinese
train: ${HF_NER_CORPORA}/ecommerce/train.txt.gz
validation: ${HF_NER_CORPORA}/ecommerce/dev.txt.gz
test: ${HF_NER_CORPORA}/ecommerce/test.txt.gz
learning_rate: 5e-5
per_device_train_batch_size: 16
num_train_epochs: 2
language: zh
dataset_name: ecommerce
output_dir: outputs/ecommerce

# Products and capacities under a type tree, in Chinese questions. Paths start at the repository's root.
model: hierarchical
encoder: google-bert/bert-base-chinese
hierarchy: recipes/shop_questions/hierarchy.yaml
train: recipes/shop_questions/data
# Customers leave spaces out, as in `iPhone15Pro256G`.
word_rule: shapes
replace_mentions: 0.5
vary_case: 0.2
num_train_epochs: 10
per_device_train_batch_size: 8
# An epoch of this sample takes seconds, so a checkpoint of a gigabyte after each is not worth writing.
eval_strategy: no
save_strategy: no
language: zh
dataset_name: model-labelled-shop-questions
output_dir: outputs/shop_questions

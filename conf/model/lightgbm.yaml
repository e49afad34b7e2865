# @package _global_
model:
  name: lightgbm
  learning_rate: 0.03
  num_leaves: 15
  min_data_in_leaf: 50
  feature_fraction: 0.3
  bagging_fraction: 0.8
  lambda_l2: 10
  num_iterations: 2000
  early_stopping_round: 50

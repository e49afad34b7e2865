# @package _global_
model:
  name: lightgbm
  learning_rate: 0.03 # each tree's weight
  num_leaves: 15 # the most in a tree
  min_data_in_leaf: 50 # the fewest samples in a leaf
  feature_fraction: 0.3 # the share of features that a tree sees
  bagging_fraction: 0.8 # the share of samples that a tree sees
  lambda_l2: 10 # the penalty on the leaves' values
  num_iterations: 2000 # the most trees
  early_stopping_round: 50 # trees with no better validation loss before it stops

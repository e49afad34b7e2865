# @package _global_
data:
  detail: true # full codes, the principal diagnosis and exact numbers
model:
  name: lightgbm
  hierarchy: true # also counts each level of the ICD tree, and each kind of code
  recency: true # adds how long ago each code was last and first seen
  windows: [31, 92, 365] # also counts within so many days before the sample
  learning_rate: 0.04 # each tree's weight
  num_leaves: 20 # the most in a tree
  min_data_in_leaf: 20 # the fewest samples in a leaf
  feature_fraction: 1.0 # the share of features that a tree sees; under 0.6 is slow on many codes
  feature_fraction_bynode: 0.3 # the share of those that a split sees
  extra_trees: true # tries one random threshold for each feature, which overfits less
  bagging_fraction: 0.8 # the share of samples that a tree sees
  lambda_l2: 10 # the penalty on the leaves' values
  num_iterations: 2000 # the most trees
  early_stopping_round: 100 # trees with no better validation loss before it stops

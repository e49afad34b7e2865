# @package _global_
defaults:
  - /search
  - _self_
  - override /model: lightgbm

hydra:
  sweeper:
    params:
      model.num_leaves: choice(6, 12, 20, 40)
      model.min_data_in_leaf: choice(10, 20, 50, 150)
      model.feature_fraction_bynode: choice(0.1, 0.3, 0.6)
      model.lambda_l2: choice(1, 10, 100)

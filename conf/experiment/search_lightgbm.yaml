# @package _global_
defaults:
  - /search
  - _self_
  - override /model: lightgbm

hydra:
  sweeper:
    params:
      model.num_leaves: choice(4, 8, 15, 31)
      model.min_data_in_leaf: choice(20, 50, 150)
      model.feature_fraction: choice(0.1, 0.3, 0.6)
      model.lambda_l2: choice(1, 10, 100)

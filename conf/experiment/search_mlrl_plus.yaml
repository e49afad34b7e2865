# @package _global_
defaults:
  - /search
  - _self_
  - override /model: mlrl_plus

hydra:
  sweeper:
    params:
      optimizer.learning_rate: choice(0.002, 0.005, 0.01)
      model.l2: choice(3, 10, 30, 100)
      model.code_dropout: choice(0.05, 0.1, 0.2, 0.4)
      model.dropout: choice(0.1, 0.3, 0.5)

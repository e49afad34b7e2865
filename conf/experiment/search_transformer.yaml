# @package _global_
defaults:
  - /search
  - _self_
  - override /model: transformer

hydra:
  sweeper:
    params:
      optimizer.learning_rate: choice(0.0003, 0.001, 0.003)
      optimizer.weight_decay: choice(0.0, 0.3, 1.0, 3.0)
      model.code_dropout: choice(0.05, 0.1, 0.2, 0.4)
      model.dropout: choice(0.1, 0.3, 0.5)
      model.width: choice(32, 64)
      model.layers: choice(1, 2)

# @package _global_
model:
  name: mlp
  width: 400
  dropout: 0.5
optimizer:
  learning_rate: 0.001
  weight_decay: 30.0

# @package _global_
model:
  name: mlp
  width: 400 # of the vectors
  dropout: 0.5 # the share of units left out in training
optimizer:
  learning_rate: 0.001
  weight_decay: 30.0

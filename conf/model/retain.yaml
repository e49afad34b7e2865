# @package _global_
model:
  name: retain
  width: 128 # of the vectors
  code_dropout: 0.2 # the share of codes left out in training
  dropout: 0.3 # the share of units left out in training
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

# @package _global_
model:
  name: retain
  width: 128
  code_dropout: 0.2
  dropout: 0.3
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

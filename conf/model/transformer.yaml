# @package _global_
model:
  name: transformer
  width: 64
  heads: 4
  layers: 2
  code_dropout: 0.2
  dropout: 0.1
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

# @package _global_
model:
  name: bilstm
  hidden: 200
  code_dropout: 0.2
  pooling: mean
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

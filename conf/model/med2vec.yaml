# @package _global_
model:
  name: med2vec
  width: 400
  code_dropout: 0.4
  pooling: sum
  sampled_codes: 256
  pretraining_epochs: 2
  pretraining_rate: 0.003
optimizer:
  learning_rate: 0.0003
  weight_decay: 0.0

# @package _global_
model:
  name: med2vec
  width: 400
  code_dropout: 0.2
  pooling: sum
  sampled_codes: 256
  pretraining_epochs: 5
  pretraining_rate: 0.001
optimizer:
  learning_rate: 0.0003
  weight_decay: 0.0

# @package _global_
model:
  name: med2vec
  width: 400 # of the vectors
  code_dropout: 0.4 # the share of codes left out in training
  pooling: sum # sum or mean of the visit vectors
  sampled_codes: 256 # how many stand for the vocabulary in pretraining
  pretraining_epochs: 2 # epochs of pretraining
  pretraining_rate: 0.003 # the learning rate of pretraining
optimizer:
  learning_rate: 0.0003
  weight_decay: 0.0

# @package _global_
model:
  name: bilstm
  hidden: 200 # of the LSTM's state in each direction
  code_dropout: 0.2 # the share of codes left out in training
  pooling: mean # sum or mean of the visit vectors
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

# @package _global_
model:
  name: transformer
  width: 64 # of the vectors
  heads: 4 # of attention; they must divide the width
  layers: 2 # how many blocks
  code_dropout: 0.2 # the share of codes left out in training
  dropout: 0.1 # the share of units left out in training
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

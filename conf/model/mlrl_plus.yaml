# @package _global_
model:
  name: mlrl_plus
  members: 4 # how many networks are averaged
  width: 32 # of the vectors
  lstm: true # false reads the visits without an LSTM
  sharing: 2.0 # the weight of a code's ICD parents, and of a bin's place on its scale
  auxiliary: 1.0 # the weight of the further outcomes
  code_dropout: 0.4 # the share of ICD diagnoses left out in training
  field_dropout: 0.1 # the same for other tokens
  dropout: 0.3 # the share of units left out in training
  averaged_epochs: 1.5 # over which the weights are averaged
optimizer:
  learning_rate: 0.002
  weight_decay: 0.0
  patience: 3

# @package _global_
model:
  name: mlrl_plus
  members: 4
  width: 32
  lstm: true
  sharing: 2.0 # the weight of a code's ICD parents, and of a bin's place on its scale
  auxiliary: 1.0 # the weight of the further outcomes
  code_dropout: 0.4
  field_dropout: 0.1 # for tokens other than ICD diagnoses
  dropout: 0.3
  averaged_epochs: 1.5
optimizer:
  learning_rate: 0.002
  weight_decay: 0.0
  patience: 3

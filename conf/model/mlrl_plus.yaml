# @package _global_
data:
  detail: true # full codes, the principal diagnosis and exact numbers
model:
  name: mlrl_plus
  members: 2 # how many networks are averaged
  width: 64 # of the vectors
  activation: silu # or relu
  lstm: false # true reads the visits with a BiLSTM before the attention
  peaks: true # also reads each unit's highest value over the visits, and its sum over recent ones
  sharing: 1.0 # the weight of a code's ICD parents, and of a bin's place on its scale
  auxiliary: 1.0 # the weight of the further outcomes of every visit
  related: 1.0 # the weight of the outcome over other windows, and of how long a stay lasts and where it leads
  l2: 30 # the penalty on the vectors of codes
  code_dropout: 0.25 # the share of ICD diagnoses left out in training
  test_dropout: 0.3 # the same for tests
  field_dropout: 0.1 # the same for other tokens
  dropout: 0.3 # the share of units left out in training
  averaged_epochs: 1.5 # over which the weights are averaged
  min_steps: 32 # in an epoch; a small cohort's batches shrink to give so many
optimizer:
  learning_rate: 0.002
  weight_decay: 0.0
  patience: 4

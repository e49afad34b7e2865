# @package _global_
model:
  name: deep_patient
  width: 400
  layers: 3
  noise: 0.05
  pooling: sum
  sampled_codes: 256
  pretraining_epochs: 3 # for each layer
  pretraining_rate: 0.01
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

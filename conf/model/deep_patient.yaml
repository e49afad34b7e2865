# @package _global_
model:
  name: deep_patient
  width: 400 # of the vectors
  layers: 3 # how many autoencoders
  noise: 0.05 # the share of inputs masked in pretraining
  pooling: sum # sum or mean of the visit vectors
  sampled_codes: 256 # how many stand for the vocabulary in pretraining
  pretraining_epochs: 3 # epochs of pretraining for each layer
  pretraining_rate: 0.01 # the learning rate of pretraining
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

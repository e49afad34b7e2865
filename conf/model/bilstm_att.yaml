# @package _global_
model:
  name: bilstm_att
  hidden: 200 # of the LSTM's state in each direction
  attention_width: 200 # of the layer that scores visits
  code_dropout: 0.2 # the share of codes left out in training
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

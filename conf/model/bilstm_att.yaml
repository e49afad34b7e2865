# @package _global_
model:
  name: bilstm_att
  hidden: 200
  attention_width: 200
  code_dropout: 0.2
optimizer:
  learning_rate: 0.001
  weight_decay: 0.0

# @package _global_
model:
  name: mlrl
  width: 400
  heads: 8
  hidden: 200
  # The paper leaves these open.
  hops: 2
  attention_width: 200
  penalty: 0.001
  embedding_std: 0.05
optimizer:
  learning_rate: 0.0001
  weight_decay: 0.0

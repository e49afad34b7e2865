# @package _global_
model:
  name: mlrl
  width: 400 # of the vectors
  heads: 8 # of attention; they must divide the width
  hidden: 200 # of the LSTM's state in each direction
  # The paper leaves these open.
  hops: 2 # rows of the attention over visits
  attention_width: 200 # of the layer that scores visits
  penalty: 0.001 # on the overlap of those rows
  embedding_std: 0.05 # of the starting code vectors
optimizer:
  learning_rate: 0.0001
  weight_decay: 0.0

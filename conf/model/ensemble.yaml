# @package _global_
data:
  detail: true # full codes, the principal diagnosis and exact numbers
model:
  name: ensemble
  members: [mlrl_plus, lightgbm, lr] # any models, your own included
  folds: 5 # inner folds of the training and validation patients; each member is fitted on all but one, in turn
  member_keys: {} # changes to a member's file, as in +model.member_keys.lightgbm.model.num_leaves=31
optimizer: # null leaves each member its own
  learning_rate: null
  weight_decay: null
  batch_size: null
  patience: null

# @package _global_
# The paper's protocol. It reads the codes of the fatal stay, so it is no forecast.
defaults:
  - override /task: mortality_paper

data:
  detail: null
  code_level: first3
protocol: # the paper's logistic regression reads counts alone
  last_visit: false
  beyond_counts: false
  windows: []
optimizer: # Table 3. Models that are fitted exactly have no use for it.
  learning_rate: 0.0001
  weight_decay: 0.0
  batch_size: 500
trainer:
  max_epochs: 50
threshold: 0.5
calibrate: false

# @package _global_
defaults:
  - /source@data
  - _self_
  - override /task: next_visit_mortality # it has no dates

data:
  name: diabetes130
task:
  min_age: 0 # younger patients give no sample

# @package _global_
defaults:
  - /search
  - _self_
  - override /model: lr

hydra:
  sweeper:
    n_trials: 4
    params:
      model.last_visit: choice(false, true) # the penalty is chosen within each run

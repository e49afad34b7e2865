# @package _global_
# What the experiments search_* share. A search maximises validation AUROC, and no test patient is scored.
defaults:
  - override /hydra/sweeper: optuna

test: false
hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
      n_startup_trials: 6

defaults:
  - _self_
  - command

project: mlrl # the W&B project whose runs are compared
entity: null # your team or user; null is your default
name: mlrl # of the workspace

hydra:
  run:
    dir: .

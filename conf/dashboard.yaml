defaults:
  - _self_
  - command

project: mlrl
entity: null # your default entity
name: mlrl

hydra:
  run:
    dir: .
  help:
    header: "mlrl dashboard: save a W&B workspace that compares the runs of a project."

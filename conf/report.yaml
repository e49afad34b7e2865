defaults:
  - _self_
  - command

runs: ??? # a folder of finished runs
reference: null # the model that the others are compared with

hydra:
  run:
    dir: .

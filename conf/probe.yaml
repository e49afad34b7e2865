defaults:
  - _self_
  - command

runs: ??? # a folder of finished runs
reference: null # the model that the others are compared with in the report
classifiers: [lr, mlp, lstm, rf, svm] # which to fit

hydra:
  run:
    dir: .

defaults:
  - _self_
  - command

runs: ???
reference: null # for the report that follows
classifiers: [lr, mlp, lstm, rf, svm]

hydra:
  run:
    dir: .
  help:
    header: "mlrl probe: fit five classifiers on each run's frozen representation, and write probes.csv."

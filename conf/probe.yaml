defaults:
  - _self_
  - command

runs: ???
classifiers: [lr, mlp, lstm, rf, svm]

hydra:
  run:
    dir: .
  help:
    header: "mlrl probe: fit five classifiers on each run's frozen representation, and write probes.csv."

defaults:
  - _self_
  - command

runs: ???
reference: null # the model that the others are compared with

hydra:
  run:
    dir: .
  help:
    header: "mlrl report: write report.html and summary.csv from the finished runs below a folder."

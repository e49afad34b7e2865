defaults:
  - _self_
  - task: mortality
  - data: synthetic
  - experiment: null
  - command

out: null # a folder for cohort.json and samples.parquet

hydra:
  run:
    dir: .

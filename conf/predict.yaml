defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a .csv or .parquet file
at: latest_visit # or every_visit

hydra:
  run:
    dir: .
  help:
    header: "mlrl predict: score patients who have no labels."

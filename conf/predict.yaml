defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a .csv or .parquet file
at: latest_visit # or every_visit
accept_fields: [] # fields to take as they are, though missing or unlike the training data's

hydra:
  run:
    dir: .
  help:
    header: "mlrl predict: score patients who have no labels."

defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a .csv or .parquet file
at: latest_visit # or every_visit; for a model of task=labels, also a date
accept_fields: [] # fields to take as they are, though missing or unlike the training data's

hydra:
  run:
    dir: .

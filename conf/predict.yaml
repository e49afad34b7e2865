defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a .csv or .parquet file
at: latest_visit # or every_visit; in_hospital for a question at admission; a date for one on dates, or of task=labels
accept_fields: [] # fields to take as they are, though missing or unlike the training data's

hydra:
  run:
    dir: .

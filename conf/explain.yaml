defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a folder
patients: null # ids such as [17,23]; without them, the cohort is explained
at: latest_visit # in_hospital for a question at admission; a date for one on dates, or of task=labels
sample: 1000 # how many patients stand for the cohort
accept_fields: [] # fields to take as they are, though missing or unlike the training data's

hydra:
  run:
    dir: .

defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a folder
patients_are_new: false # true states that the model has seen none of these patients
accept_fields: [] # fields to take as they are, though missing or unlike the training data's

hydra:
  run:
    dir: .

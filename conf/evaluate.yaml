defaults:
  - _self_
  - task: null
  - data: null
  - command

run: ??? # a run folder, or its model/ folder
out: ??? # a folder
patients_are_new: false # true states that the model has seen none of these patients

hydra:
  run:
    dir: .
  help:
    header: "mlrl evaluate: validate a trained model on other data."

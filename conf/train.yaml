defaults:
  - _self_
  - task: mortality
  - data: synthetic
  - model: mlrl
  - trainer: default
  - callbacks: null
  - logger: wandb
  - experiment: null
  - command

seed: 0 # for the starting weights, the order of batches and dropout, never the split
threshold: prevalence # flags as many as are positive in validation; or a risk such as 0.2, or sensitivity:0.8
calibrate: true # Platt scaling on validation
test: true # false leaves the test patients unread
resume: null # the folder of an interrupted run to go on with
init: null # a finished run whose model this one starts from; it gives the defaults of model and task
update: null # with init: finetune (if null) trains it further, and recalibrate refits only its calibration and threshold
patients_are_new: null # with init: true states that it has seen none of these patients, whatever their ids
accept_fields: null # with init: fields and tests that mean the same as in its data, though they look different
reference: null # the model that a sweep's others are compared with
callbacks: {} # your own Lightning callbacks, by name

optimizer: # a model's file sets its own learning rate and weight decay
  learning_rate: 0.001 # AdamW's
  weight_decay: 0.0 # AdamW's, on matrices alone
  batch_size: 500 # the most samples in a step, over all processes
  patience: 5 # validations with no better AUROC (for horizons and next diagnoses, loss) before training stops

hydra:
  run:
    dir: ${either:${resume},runs/${now:%Y-%m-%d_%H-%M-%S_%f}}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${job_name:}
  callbacks:
    sweep_start:
      _target_: mlrl.cli.SweepStart

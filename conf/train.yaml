defaults:
  - _self_
  - task: mortality
  - data: synthetic
  - model: mlrl
  - trainer: default
  - logger: wandb
  - experiment: null
  - command

seed: 0
threshold: prevalence # or a risk such as 0.2, or sensitivity:0.8
calibrate: true
test: true # false leaves the test patients unread
resume: null
reference: null # the model that a sweep's others are compared with

optimizer: # a model's file sets its own learning rate and weight decay
  learning_rate: 0.001
  weight_decay: 0.0
  batch_size: 500
  patience: 5

hydra:
  run:
    dir: ${either:${resume},runs/${now:%Y-%m-%d_%H-%M-%S_%f}}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${job_name:}
  callbacks:
    sweep_start:
      _target_: mlrl.cli.SweepStart
  help:
    header: "mlrl train: train a model, test its best epoch and write a run folder. With -m, run a sweep."

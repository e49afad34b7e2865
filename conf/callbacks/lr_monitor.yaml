# A file here, or under callbacks/ in a --config-dir, gives each callback a name and Hydra's _target_.
lr_monitor:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor # logs the learning rate
  logging_interval: epoch # or step

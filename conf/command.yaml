# What every command shares: Hydra writes nothing of its own into a run folder, and logs nothing.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

plugins: [] # files or modules that register your own models, tasks or sources

hydra:
  output_subdir: null

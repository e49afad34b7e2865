# What every command shares: Hydra writes nothing of its own into a run folder, and logs nothing.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  help:
    app_name: mlrl
    template: |
      ${hydra.help.header}

      Change any key below with key=value, and choose from a group with group=option.

      $APP_CONFIG_GROUPS
      $CONFIG

# What every command asks of Hydra. A run's record holds its config, so Hydra writes no files.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    name: ${hydra.job.config_name}
  run:
    dir: runs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${hydra.run.dir}
    subdir: ""  # named after the swept values
  callbacks:
    sweeps:
      _target_: tfbptt.cli.grid.TakeOver
  help:
    template: |
      usage: tfbptt ${hydra.job.name} [KEY=VALUE ...] [-m]

      Choose from a group with GROUP=OPTION:

      $APP_CONFIG_GROUPS
      Set a key with KEY=VALUE, such as data.length=64. With the choices given, the keys are:

      $CONFIG

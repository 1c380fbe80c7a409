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
    # `groups` is in tfbptt/cli/help.py.
    template: |
      usage: tfbptt ${hydra.job.name} [KEY=VALUE ...] [-m]

      ${groups:${hydra.runtime.choices}}Set a key with KEY=VALUE, and one within another with KEY.KEY=VALUE. The keys now are:

      $CONFIG

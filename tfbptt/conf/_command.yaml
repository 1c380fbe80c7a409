# What every command asks of Hydra.
defaults:
  - _self_
  - override /hydra/job_logging: file
  - override /hydra/hydra_logging: none

hydra:
  job:
    name: ${hydra.job.config_name}
    chdir: false
  run:
    dir: runs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${hydra.run.dir}
    subdir: ""  # named after the swept values
  callbacks:
    refusals:
      _target_: tfbptt.cli.refusals.LeaveFolderAsItWas
  help:
    # `groups` is in tfbptt/cli/app.py.
    template: |
      usage: tfbptt ${hydra.job.name} [KEY=VALUE ...] [-m]

      ${groups:${hydra.runtime.choices}}Set a key with KEY=VALUE, and one within another with KEY.KEY=VALUE. The keys now are:

      $CONFIG

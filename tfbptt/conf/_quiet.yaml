# For the commands that train nothing: their folder gets neither a copy of the config nor a log.
defaults:
  - _command
  - _self_
  - override /hydra/job_logging: none

hydra:
  output_subdir: null

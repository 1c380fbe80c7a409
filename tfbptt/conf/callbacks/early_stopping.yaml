early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: validation/error  # the score that validation chooses by, such that lower is better
  mode: min
  patience: 3  # validations without a gain
  min_delta: 0.0
  check_finite: false  # an early free run may overflow, and a later one not

# @package _global_
defaults: [override /data: tanks, _self_]

# The last fifth alone is too little to tune on, so these settings were chosen by four-fold
# cross-validation over the training rows.
data:
  length: 750
  batch_size: 5
  suggested: {weight_decay: 0.2}
model:
  cell: gru
  width: 8
  gate_bias: 2.0
  output_lags: 1
  input_lags: 0
  skip: false
  input_noise: 0.15
steps: 2000
refit_steps: ${steps}  # one of the two overflows lies in the validation rows
lr: 0.01
average: 0.1
trials: 2
alternatives: [{lags: 4}]

# @package _global_
defaults: [override /data: etth1, _self_]

data:
  length: 168
  batch_size: 32
  warmup: 84
  suggested: {weight_decay: 0.3}
model:
  cell: gru
  width: 32
  output_lags: 96
  input_lags: 0  # unused: without inputs, a comparison gives every arm the output lags' reach
  skip: true
  per_target: true
  input_noise: 0.1
steps: 1000
lr: 0.002
average: 0.1
trials: 2
alternatives: [{lags: 120, lr: 0.001}]

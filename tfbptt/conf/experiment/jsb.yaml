# @package _global_
defaults: [override /data: jsb, _self_]

data:
  length: 64
  batch_size: 8
  horizon: 1  # the score is one step ahead, so no arm spends its training on a longer span
  suggested: {weight_decay: 0.1}
model:
  cell: lstm
  width: 128
  depth: 2
  dropout: 0.3
  input_dropout: 0.1
  recurrent_dropout: 0.5
steps: 2200
lr: 0.007
average: 0.05
trials: 2
alternatives: [{lags: 4, lr: 0.003}]

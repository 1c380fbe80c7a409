# @package _global_
defaults: [override /data: shakespeare, _self_]

data:
  length: 128
  batch_size: 16
  horizon: 1  # the score is one step ahead, so no arm spends its training on a longer span
  suggested: {weight_decay: 0.1}
model:
  cell: gru
  width: 184
  depth: 2
  dropout: 0.1
  output_lags: 1  # the output-recurrent arm is then a bigram model
steps: 4500
lr: 0.008
average: 0.05
validations: 6
seeds: 2

# @package _global_
defaults: [jsb, _self_]

model:
  cell: tanh
  width: 200
  dropout: 0.2
  recurrent_dropout: 0.4
lr: 0.003  # at 0.005 the tanh cell's training breaks down
alternatives: [{lags: 4}]

# @package _global_
defaults: [override /data: wiener_hammerstein, _self_]

data: {length: 256, batch_size: 8, warmup: 64}
model: {width: 36, output_lags: 8, input_lags: 8}
steps: 8000
lr: 0.02
forced_first: 0.5
trials: 3
tune: [lags, depth, cell]
alternatives: [{lags: 24, depth: 2}, {lags: 16, cell: gru}]

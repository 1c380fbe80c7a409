# @package _global_
defaults: [override /data: silverbox, _self_]

data: {length: 256, batch_size: 8}
model: {width: 32, output_lags: 4, input_lags: 4}
steps: 6000
forced_first: 0.5
trials: 3
tune: [lags, depth, window]
alternatives: [{lags: 10, depth: 2}, {lags: 32, window: 512}]

# @package _global_
defaults: [override /data: emps, _self_]

# The drive settles over some 500 steps, so a window must be longer than that.
data: {length: 1024, batch_size: 4}
model: {width: 12, output_lags: 2, input_lags: 1}
steps: 4000
refit_steps: 2000
validations: 2  # on one drifting run, the best of many checkpoints is mostly a lucky one
forced_first: 0.3
search: full
trials: 1

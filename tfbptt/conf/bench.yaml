defaults:
  - _command
  - device: auto
  - _self_

# Tables to run; empty is all of tanh, gru, lstm, mingru, closed, forced, hybrid, threads, step,
# truncated, recompute, length, probe and start.
only: []
rounds: 11
# A shape is [steps, batch, width].
shapes: [[1024, 1, 32], [256, 16, 32], [256, 32, 64], [128, 64, 128], [128, 64, 256]]
length_shape: [256, 32, 64]
recompute_shape: [16384, 16, 64]

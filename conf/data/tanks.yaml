defaults: [/source/Tanks@_here_, _self_]

suggested:
  steps: 1000
  refit_steps: 500
  weight_decay: 0.2
  average: 0.1
  cell: gru
  width: 8
  gate_bias: 2.0
  input_noise: 0.15

defaults: [/source/Tanks@_here_, _self_]

suggested:
  steps: 800
  refit_steps: ${steps}
  trials: 2  # one lag is too few for the output-recurrent model
  weight_decay: 0.2
  average: 0.1
  cell: gru
  width: 8
  gate_bias: 2.0
  input_noise: 0.15

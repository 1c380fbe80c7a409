defaults: [/source/ETTh1@_here_, _self_]

suggested:
  steps: 800
  lr: 0.002
  weight_decay: 0.3
  average: 0.1
  cell: gru
  output_lags: 48
  input_lags: 47  # as much past for the hidden-recurrent model
  skip: true
  per_target: true

defaults: [/source/Table@_here_, _self_]

suggested:
  steps: 500
  output_lags: 4
  input_lags: 3
  skip: true
  trials: 4

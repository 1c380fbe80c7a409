defaults: [/source/Tanks@_here_, _self_]

suggested:
  steps: 1000
  width: 24
  output_lags: 2
  input_lags: 2
  skip: true

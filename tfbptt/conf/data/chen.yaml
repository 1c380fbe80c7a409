defaults: [/source/Chen@_here_, _numbers, _self_]

suggested:
  output_lags: 2
  input_lags: 2

defaults: [/source/MackeyGlass@_here_, _self_]

suggested:
  steps: 1000
  output_lags: 8  # 24 units of time, which cover the delay

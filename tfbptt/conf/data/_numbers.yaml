# For measured numbers. A comparison adapts these to the data, and lets validation choose the rest.
suggested:
  steps: 1000
  optimizer: tfbptt.optim.soap.SOAP
  condition: true
  average: 0.05
  output_lags: 4
  input_lags: 3
  skip: true
  search: halving
  trials: 9

# For measured numbers. The training rows adapt these, and a comparison lets validation choose the rest.
suggested:
  steps: 1000
  optimizer: tfbptt.optim.soap.SOAP
  condition: true
  average: 0.05
  output_lags: 4
  input_lags: 3
  skip: true
  adapt: true
  search: halving
  trials: 10

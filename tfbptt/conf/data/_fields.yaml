# For fields, classes and arrays that outgrow memory: AdamW, and no lags or conditioning.
suggested:
  steps: 2000
  optimizer: torch.optim.AdamW
  condition: false
  average: 0.0
  output_lags: 1
  input_lags: 0
  skip: false
  adapt: false
  search: full
  trials: 1

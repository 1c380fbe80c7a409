# For fields, classes and arrays that outgrow memory: AdamW, and no lags or conditioning.
suggested:
  steps: 2000

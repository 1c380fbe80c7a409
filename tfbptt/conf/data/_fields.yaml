# For fields and for classes: plain AdamW, with no lags, linear path or conditioning.
suggested:
  steps: 2000

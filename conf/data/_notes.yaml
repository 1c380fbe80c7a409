# Piano rolls are small, and overfit at once without these.
suggested:
  steps: 1200
  lr: 0.007
  weight_decay: 0.1
  average: 0.05
  cell: lstm
  width: 128
  dropout: 0.3
  input_dropout: 0.1
  recurrent_dropout: 0.5

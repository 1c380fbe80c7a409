suggested:
  steps: 1200
  lr: 0.01
  weight_decay: 0.1
  average: 0.05
  cell: gru
  width: 96
  depth: 2
  dropout: 0.1

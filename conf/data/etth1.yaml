defaults: [/source/ETTh1@_here_, _self_]

suggested:
  steps: 800
  cell: gru
  skip: true
  lr: 0.003

defaults: [/source/JSB@_here_, _self_]

suggested:
  steps: 2000
  width: 128
  dropout: 0.1

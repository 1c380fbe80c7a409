defaults: [/source/Shakespeare@_here_, _self_]

suggested:
  steps: 2000
  width: 128

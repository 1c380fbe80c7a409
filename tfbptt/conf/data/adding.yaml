defaults: [/source/Adding@_here_, _self_]

suggested:
  steps: 1000

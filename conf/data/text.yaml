defaults: [/source/Text@_here_, _self_]

suggested:
  steps: 1000
  width: 128

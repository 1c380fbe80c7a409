defaults: [/source/Lorenz@_here_, _self_]

suggested:
  steps: 1000
  width: 64

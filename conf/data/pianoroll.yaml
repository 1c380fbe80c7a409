defaults: [/source/PianoRoll@_here_, _self_]

suggested:
  steps: 1500
  width: 128
  dropout: 0.1

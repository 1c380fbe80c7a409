defaults: [/source/PianoRoll@_here_, _notes, _self_]

suggested:
  adapt: true
  search: halving
  trials: 3

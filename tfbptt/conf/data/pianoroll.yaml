defaults: [/source/PianoRoll@_here_, _notes, _self_]

suggested:
  search: halving
  trials: 3

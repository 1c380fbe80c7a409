defaults: [/source/Text@_here_, _characters, _self_]

suggested:
  adapt: true
  search: halving

defaults: [/source/Shakespeare@_here_, _characters, _self_]

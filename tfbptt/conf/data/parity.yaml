defaults: [/source/Parity@_here_, _self_]

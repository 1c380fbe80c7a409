defaults: [/source/Table@_here_, _numbers, _self_]

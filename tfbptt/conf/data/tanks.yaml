defaults: [/source/Tanks@_here_, _numbers, _self_]

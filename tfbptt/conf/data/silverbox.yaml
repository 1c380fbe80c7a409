defaults: [/source/Silverbox@_here_, _numbers, _self_]

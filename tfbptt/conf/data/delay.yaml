defaults: [/source/Delay@_here_, _self_]

defaults: [/source/Plant@_here_, _self_]

defaults: [/source/Text@_here_, _characters, _self_]

defaults: [/source/JSB@_here_, _notes, _self_]

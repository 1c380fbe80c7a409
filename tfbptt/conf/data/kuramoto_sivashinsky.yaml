defaults: [/source/KuramotoSivashinsky@_here_, _fields, _self_]

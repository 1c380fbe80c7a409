defaults: [_self_, _processes]
name: gpu

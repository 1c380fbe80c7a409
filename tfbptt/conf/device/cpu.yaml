defaults: [_self_, _processes]
name: cpu

defaults: [_self_, _processes]
name: auto

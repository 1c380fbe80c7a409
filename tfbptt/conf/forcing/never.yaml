defaults: [_self_, _never]
name: never

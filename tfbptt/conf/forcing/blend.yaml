defaults: [_self_, _blend]
name: blend

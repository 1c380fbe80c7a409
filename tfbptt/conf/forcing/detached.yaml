defaults: [_self_, _detached]
name: detached

defaults: [_self_, _sparse]
name: sparse

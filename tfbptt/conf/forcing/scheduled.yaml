defaults: [_self_, _scheduled]
name: scheduled

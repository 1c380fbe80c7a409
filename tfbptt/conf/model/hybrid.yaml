# h(t) = tanh(b + U x(t) + W h(t-1) + R y(t-1))
defaults: [_self_, _shape, _cell, _feedback]
name: hybrid

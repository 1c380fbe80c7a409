# h(t) = tanh(b + U x(t) + W h(t-1))
defaults: [_self_, _shape, _cell]
name: hidden_recurrent

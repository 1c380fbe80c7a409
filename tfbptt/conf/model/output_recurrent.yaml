# h(t) = tanh(b + U x(t) + R y(t-1))
defaults: [_self_, _shape, _feedback]
name: output_recurrent

_target_: tfbptt.claims.book.gradient_decay.GradientDecay
width: 256
lags: 40
# Spectral radii of W. The verdict rests on the first and the last.
small: 0.5
between: 1.2
large: 3.0

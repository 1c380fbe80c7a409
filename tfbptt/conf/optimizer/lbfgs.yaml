# Each step is up to 50 iterations on all training rows. It suits short records of numbers.
_target_: tfbptt.optim.lbfgs.LBFGS
weight_decay: 10.0

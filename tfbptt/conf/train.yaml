defaults:
  - _command
  - _fit
  - model: hybrid
  - forcing: always
  - _self_

# Sets the width at which the model has as many parameters as a tanh hybrid of `model.width`.
match_parameters: false

defaults:
  - _command
  - _fit
  - model: hybrid
  - forcing: always
  - _self_

# Sets the width at which the model has as many parameters as a tanh hybrid of `model.width`.
match_parameters: false
# Takes the defaults of the keys that you have not set from the training rows, as `compare` does.
adapt: ${oc.select:data.suggested.adapt,false}
fixed: []  # the keys that you set. It is filled in for you

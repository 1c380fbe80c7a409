defaults:
  - _command
  - _fit
  - model: hybrid
  - forcing: always
  - _self_

defaults: [/source/EMPS@_here_, _numbers, _self_]

suggested:
  precision: float64  # in float32, rounding moves the pole of its integrator

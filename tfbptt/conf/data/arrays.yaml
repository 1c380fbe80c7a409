defaults: [/source/Arrays@_here_, _self_]

# Those of _numbers.yaml or of _fields.yaml, by what the file holds.
suggested:
  steps: ${suggested_for_arrays:steps}
  optimizer: ${suggested_for_arrays:optimizer}
  condition: ${suggested_for_arrays:condition}
  average: ${suggested_for_arrays:average}
  output_lags: ${suggested_for_arrays:output_lags}
  input_lags: ${suggested_for_arrays:input_lags}
  skip: ${suggested_for_arrays:skip}
  adapt: ${suggested_for_arrays:adapt}
  search: ${suggested_for_arrays:search}
  trials: ${suggested_for_arrays:trials}

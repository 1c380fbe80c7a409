defaults: [/source/Arrays@_here_, _self_]

# Those of _numbers.yaml or of _fields.yaml, by what the file holds.
suggested: ${suggested_for_arrays:${data.path},${data.classes}}

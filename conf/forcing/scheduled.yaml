name: scheduled
schedule: linear  # or exponential, inverse_sigmoid
# The chance of feeding the truth, at the first and at the last step. It may rise.
start: 1.0
end: 0.0

name: scheduled
schedule: linear  # or exponential, inverse_sigmoid
# The chance of feeding the truth, at first and from the share `until` of the steps on. It may rise.
start: 1.0
end: 0.0
until: 0.6

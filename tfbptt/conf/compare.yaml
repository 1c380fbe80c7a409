defaults:
  - _command
  - _fit
  # The options of all three models: each takes those that mean something for it.
  - model/_shape@model
  - model/_cell@model
  - model/_feedback@model
  - _self_
  - experiment: null

arms: null  # all that suit the data, or a list such as [hybrid,output_recurrent+never]
seeds: 3
refit: false  # after scoring, train the recommended arm on all rows, and load that
trials: ${oc.select:data.suggested.trials,1}
search: ${oc.select:data.suggested.search,full}  # halving adapts to the data
effort: 1  # multiplies the steps
# What the trials vary, unless you set it.
tune: [lr, lags, difference, per_target, optimizer, weight_decay, dropout, input_noise, depth, cell,
  window, condition, forced_first, precision, steps, width]
fixed: []  # the keys that you set, which the trials leave alone. It is filled in for you
alternatives: []  # your own trials after the first, such as [{lr:0.003},{lags:8}]

# Piano rolls are small, and overfit at once without these.
suggested:
  steps: 1200
  lr: ${oc.select:data.suggested.lr_for.${oc.select:model.cell,tanh},0.007}
  lr_for: {tanh: 0.003}  # at 0.005 its training can break down
  weight_decay: 0.1
  average: 0.05
  cell: lstm
  width: 128
  dropout: 0.3
  input_dropout: 0.1
  recurrent_dropout: ${oc.select:data.suggested.recurrent_dropout_for.${oc.select:model.cell,tanh},0.5}
  recurrent_dropout_for: {mingru: 0.0}  # it has no W

engine: loop
seed: 0
lr: ${oc.select:data.suggested.lr,0.01}
lr_schedule: cosine
clip: 1.0
condition: ${oc.select:data.suggested.condition,false}
forced_first: 0.0
steps: 12
validations: 2
average: 0.3
refit_steps: 12
window: 0
threads: 1
data:
  _target_: flipping.Flipping
  length: 8
  batch_size: 4
  warmup: 0
  horizon: null
  sign: 1
device:
  name: auto
  count: 1
  nodes: 1
  precision: ${oc.select:data.suggested.precision,float32}
optimizer:
  _target_: ${oc.select:data.suggested.optimizer,torch.optim.AdamW}
  weight_decay: ${oc.select:data.suggested.weight_decay,0.0}
backprop:
  name: full
model:
  name: hybrid
  width: 4
  depth: ${oc.select:data.suggested.depth,1}
  input_lags: ${oc.select:data.suggested.input_lags,0}
  skip: ${oc.select:data.suggested.skip,false}
  dropout: ${oc.select:data.suggested.dropout,0.0}
  input_dropout: ${oc.select:data.suggested.input_dropout,0.0}
  input_noise: ${oc.select:data.suggested.input_noise,0.0}
  per_target: ${oc.select:data.suggested.per_target,false}
  difference: 0
  cell: ${oc.select:data.suggested.cell,tanh}
  gate_bias: ${oc.select:data.suggested.gate_bias,0.0}
  recurrent_dropout: ${oc.select:data.suggested.recurrent_dropout,0.0}
  output_lags: ${oc.select:data.suggested.output_lags,1}
  feedback: auto
forcing:
  name: always
match_parameters: false

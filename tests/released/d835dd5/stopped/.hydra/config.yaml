engine: loop
seed: 0
lr: ${oc.select:data.suggested.lr,0.01}
lr_schedule: cosine
clip: 1.0
condition: ${oc.select:data.suggested.condition,false}
forced_first: 0.25
steps: 24
validations: 4
average: 0.3
refit_steps: ${oc.select:data.suggested.refit_steps,0}
window: 0
threads: 1
data:
  _target_: tfbptt.data.Table
  time: null
  group: null
  missing: null
  categories: null
  duplicates: refuse
  date_format: null
  separator: null
  decimal: null
  encoding: null
  header: null
  sheet: null
  length: 16
  batch_size: 4
  warmup: 32
  horizon: null
  path: plant.csv
  targets:
  - level
  inputs:
  - valve
  split:
  - 0.7
  - 0.15
  - 0.15
  test_path: null
  test_continues: null
  scale: auto
  logarithm: auto
  suggested:
    steps: 1000
    optimizer: tfbptt.soap.SOAP
    condition: true
    average: 0.05
    output_lags: 4
    input_lags: 3
    skip: true
    search: halving
    trials: 9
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
  name: never
match_parameters: false

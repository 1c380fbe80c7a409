# The keys of a fit. A data set may suggest its own defaults under `data.suggested`.
defaults:
  - _self_
  - data: delay
  - device: auto
  - optimizer: adam
  - backprop: full

seed: 0
steps: ${oc.select:data.suggested.steps,500}
lr: ${oc.select:data.suggested.lr,0.01}
lr_schedule: cosine
clip: 1.0
validations: 10
average: ${oc.select:data.suggested.average,0.0}
refit_steps: ${oc.select:data.suggested.refit_steps,0}
engine: auto
threads: 1

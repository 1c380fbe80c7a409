# The keys of a fit. `_settings`, like every part that has no file here, is made from a dataclass:
# see core/options.py. A data set may suggest its own defaults under `data.suggested`.
defaults:
  - _settings
  - data: delay
  - device: auto
  - optimizer: auto
  - backprop: full
  - loss: mse
  - callbacks: null
  - logger: null
  - trainer: null
  - _self_

defaults:
  - _quiet
  - data: table
  - _self_

json: false

# It writes nothing, so it needs no folder of its own.
hydra:
  run:
    dir: .

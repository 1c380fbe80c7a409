defaults:
  - _command
  - device: auto
  - _self_

# The middle size. Each sweep changes one of these, and keeps the others.
length: 256
batch: 16
width: 32  # of the hidden-recurrent net; the others get as many parameters

lengths: [16, 64, 256, 1024, 4096]
batches: [1, 4, 16, 64, 256]
widths: [8, 16, 32, 64, 128]
threads: null  # on a CPU; null is 1, 2, 4 and so on, up to the cores
unrolls: null  # the unroll lengths K; null is 1, 2, 4 and so on, up to the length

inputs: 16
outputs: 16
cell: tanh
engine: auto
rounds: 15
processors: 65536  # P, in the bound that is drawn beside the measured times

defaults:
  - _command
  - _self_
  - device: auto
  - claim/backprop@backprop
  - claim/shared_weights@shared_weights
  - claim/gradient_decay@gradient_decay
  - claim/linear_time@linear_time
  - claim/sequential@sequential
  - claim/linear_memory@linear_memory
  - claim/decoupling@decoupling
  - claim/expressiveness@expressiveness
  - claim/hybrid_needs_bptt@hybrid_needs_bptt
  - claim/exposure_bias@exposure_bias
  - claim/linear_scan@linear_scan
  - claim/feedback_gradient@feedback_gradient
  - claim/chaos@chaos

only: null  # the ids of the claims to test, such as [sequential,decoupling]; null is the book's
since: false  # adds the three claims from work since the book
seed: 0
seeds: 3
steps: 200  # batches for each network that is trained
lengths: [16, 64, 256, 1024]  # at which work, span and memory are counted

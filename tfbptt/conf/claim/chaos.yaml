_target_: tfbptt.claims.since.chaos.Chaos
width: 64
noise_std: 0.15  # as a share of each coordinate's spread
lr: 0.03  # the same for all three trainings
effort: 5

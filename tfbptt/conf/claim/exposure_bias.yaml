_target_: tfbptt.claims.book.exposure_bias.ExposureBias
width: 16
noise_std: 1.0
lr: 0.03  # the same for both trainings

name: blend
alpha: 0.5  # the share of the truth

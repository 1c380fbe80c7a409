# @package _global_
defaults: [override /data: tourism_quarterly, _self_]

steps: 1440
refit_steps: 400  # the last years say most about the next

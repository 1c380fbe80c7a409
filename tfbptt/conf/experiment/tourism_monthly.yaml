# @package _global_
defaults: [override /data: tourism_monthly, _self_]

steps: 2000
refit_steps: 400  # the last years say most about the next

# @package _global_
# With data.noise=process, the ladder's errors rise where under sensor noise they fall.
defaults: [override /data: chen, _self_]

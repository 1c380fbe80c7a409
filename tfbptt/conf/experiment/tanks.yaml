# @package _global_
defaults: [override /data: tanks, _self_]

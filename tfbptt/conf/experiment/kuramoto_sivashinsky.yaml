# @package _global_
defaults: [override /data: kuramoto_sivashinsky, _self_]

data: {noise_std: 0.1}
model:
  network: {_target_: tfbptt.network.stepper.Stepper}
arms: [output_recurrent, output_recurrent+never, output_recurrent+detached]
forced_first: 0.5

# One Slurm job for each run. Tasks, nodes and cores follow device.count, device.nodes and threads.
defaults: [submitit_slurm, _self_]

partition: null  # the cluster's default
timeout_min: 240
max_num_timeout: 20  # how often a run goes back into the queue at its time limit
signal_delay_s: 120  # the warning before that limit. One training step and a save must fit in it
mem_gb: 4
additional_parameters:
  requeue: true  # after preemption or a node's failure, also where that is not the default

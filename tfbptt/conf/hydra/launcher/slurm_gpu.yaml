# As `slurm`, with a GPU for each process.
defaults: [slurm, _self_]

partition: gpu
gpus_per_node: 1  # raised to device.count
cpus_per_task: 2
mem_gb: 16

count: 1  # processes on each node, one to a GPU
nodes: 1
precision: float32  # or bfloat16, which is mixed

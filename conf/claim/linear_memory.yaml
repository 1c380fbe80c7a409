_target_: tfbptt.claims.linear_memory.LinearMemory
width: 32

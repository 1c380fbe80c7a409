_target_: tfbptt.claims.book.linear_memory.LinearMemory
width: 32

_target_: tfbptt.claims.book.linear_time.LinearTime
width: 32
# Longer than `lengths`: a short pass is mostly the cost of the call.
timed_lengths: [1024, 2048, 4096, 8192]

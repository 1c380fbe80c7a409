_target_: tfbptt.claims.book.linear_time.LinearTime
width: 32
# A short step is mostly its fixed cost. null starts from [1024, 2048, 4096, 8192], and doubles
# them until that cost is small on this device.
timed_lengths: null

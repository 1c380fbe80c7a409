_target_: tfbptt.claims.book.linear_time.LinearTime
width: 32
# A short step is mostly its fixed cost. null doubles four lengths until that cost is small on this
# device. A list, such as [1024,2048,4096,8192], is timed as it is.
timed_lengths: null

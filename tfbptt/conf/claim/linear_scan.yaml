_target_: tfbptt.claims.since.linear_scan.LinearScan
width: 16
depth: 3  # one layer of a minGRU mixes no units over time
delay: 4
lr: 0.03  # the same for both cells
effort: 8

_target_: tfbptt.claims.book.hybrid_needs_bptt.HybridNeedsBptt
width: 32
delay: 8  # a short one is solved by the untrained state alone
length: 16

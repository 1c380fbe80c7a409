_target_: tfbptt.claims.book.decoupling.Decoupling
width: 32  # the hidden-recurrent net's; the output-recurrent net gets as many parameters
timed_length: 2048

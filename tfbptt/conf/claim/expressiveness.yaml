_target_: tfbptt.claims.book.expressiveness.Expressiveness
width: 32
delay: 4
length: 24

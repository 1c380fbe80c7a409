_target_: tfbptt.claims.book.backprop.Backprop
width: 5
length: 12

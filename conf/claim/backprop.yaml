_target_: tfbptt.claims.backprop.Backprop
width: 5
length: 12

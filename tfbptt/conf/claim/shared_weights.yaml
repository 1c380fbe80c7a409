_target_: tfbptt.claims.book.shared_weights.SharedWeights
width: 16
length: 12

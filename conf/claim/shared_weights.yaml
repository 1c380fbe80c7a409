_target_: tfbptt.claims.shared_weights.SharedWeights
width: 16
length: 12

_target_: tfbptt.claims.sequential.Sequential
width: 16

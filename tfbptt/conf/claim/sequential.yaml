_target_: tfbptt.claims.book.sequential.Sequential
width: 16

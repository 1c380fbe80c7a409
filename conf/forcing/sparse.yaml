name: sparse
every: 4

name: huber
delta: 1.0  # in standard deviations; larger errors count by their size, not their square

"""What a step reads and how it learns: the two passes, heads, forcing, backprop and draws."""

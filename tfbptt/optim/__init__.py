"""The optimisers, and the coordinates in which they move."""

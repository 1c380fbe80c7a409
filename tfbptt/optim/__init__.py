"""The optimisers, and the coordinates and the schedule in which they move."""

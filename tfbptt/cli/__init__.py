"""The commands. Hydra appears in this package alone."""

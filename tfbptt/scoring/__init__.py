"""How networks and baselines alike are scored on held-out data."""

"""One run of a network: its settings, its training, resuming it, and its checkpoints."""

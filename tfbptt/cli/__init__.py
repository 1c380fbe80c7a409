"""The command line: Hydra composes a config, and tfbptt.commands does the work. `-m` sweeps."""

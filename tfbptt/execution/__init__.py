"""Running trials: what a trial is, the launchers that run them, and the processes of DDP."""

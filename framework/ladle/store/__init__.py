"""What is kept on disk: the folders of runs and sweeps, and checkpoints."""

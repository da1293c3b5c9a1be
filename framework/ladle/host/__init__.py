"""Training from the host: the loop between chunks, sweeps, sinks and signals."""

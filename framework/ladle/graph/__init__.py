"""The compiled side: rollouts, the training step and evaluation."""

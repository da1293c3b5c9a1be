"""Measuring and showing agents, during training and after it."""

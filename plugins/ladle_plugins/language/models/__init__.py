"""Transformers as pure functions over the tensors of their published files."""

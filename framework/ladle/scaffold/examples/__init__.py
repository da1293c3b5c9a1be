"""A component and a recipe for each protocol. Each calls its component `Example`."""

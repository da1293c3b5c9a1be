"""The `ladle` command."""

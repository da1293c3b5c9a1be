"""From TOML to component objects and back."""

"""Reinforcement learning in JAX from TOML recipes.

The public names are listed in `__init__.pyi` and load on first use, so that listing components
or rejecting a broken recipe does not wait for JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

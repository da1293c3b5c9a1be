"""Helpers for writing components. They are listed in `kit.pyi`, and load on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("ladle", __file__)

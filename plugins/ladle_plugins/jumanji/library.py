"""Imports jumanji without its side effect on Matplotlib.

Under IPython, the import runs `%matplotlib`. That replaces the user's backend, and raises in a
Jupyter kernel that lacks ipympl. jumanji detects IPython by `builtins.__IPYTHON__`.
"""

import builtins

from ladle_plugins.wrappers.precision import disable_x64

_ipython_flag = vars(builtins).pop("__IPYTHON__", None)
try:
    # Its modules create constant arrays.
    with disable_x64():
        import jumanji as jumanji
finally:
    if _ipython_flag is not None:
        vars(builtins)["__IPYTHON__"] = _ipython_flag

"""jumanji's own pictures, small and without a window."""

import copy
import functools
import io
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

WIDTH = 300


def draw(env: Any, state: Any) -> np.ndarray:
    """A viewer would show its figure, so a copy of it hands the figure over instead."""
    env, name = copy.copy(env), next(name for name in vars(env) if name.endswith("viewer"))
    viewer, pictures = copy.copy(getattr(env, name)), list[np.ndarray]()
    viewer._get_fig_ax = functools.partial(viewer._get_fig_ax, show=False)
    viewer._display = lambda figure: pictures.append(_picture(figure))
    setattr(env, name, viewer)
    with plt.ioff():
        env.render(jax.tree.map(jnp.asarray, state))
    return pictures[0]


def _picture(figure: Figure) -> np.ndarray:
    for axes in figure.axes:
        # MMST draws in the unit square, with artists that automatic scaling does not see.
        if axes.patches and axes.get_autoscale_on() and not np.isfinite(axes.dataLim.bounds).all():
            axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    figure.savefig(data := io.BytesIO(), format="png", dpi=WIDTH / figure.get_figwidth())
    plt.close(figure)
    return np.asarray(Image.open(data).convert("RGB"))

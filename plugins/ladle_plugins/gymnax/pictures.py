"""Pictures of the classic-control tasks and of the MinAtar games."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps

from ladle.kit import Sketch

type Artist = Callable[[Any, Any], np.ndarray]


def artist(name: str, env: Any) -> Artist | None:
    """What draws a state with its parameters, if anything does."""
    if name.endswith("-MinAtar"):
        return lambda state, params: _planes(np.asarray(env.get_obs(state)))
    artists = {"Acrobot": _acrobot, "CartPole": _cartpole, "Pendulum": _pendulum}
    return _mountain_car if name.startswith("MountainCar") else artists.get(name.split("-")[0])


def _upright(angle: float, length: float) -> np.ndarray:
    return float(length) * np.array([np.sin(angle), np.cos(angle)])


def _cartpole(state: Any, params: Any) -> np.ndarray:
    sketch, edge = Sketch(6, (0, 0.5), (360, 200)), float(params.x_threshold)
    cart = np.array([state.x, 0])
    sketch.stroke([(-edge, 0), (edge, 0)], 0.04, "faint")
    sketch.stroke(cart + np.array([(-0.2, 0), (0.2, 0)]), 0.3)
    sketch.stroke([cart, cart + _upright(state.theta, 2 * params.length)], 0.1, "red")
    return sketch.picture()


def _pendulum(state: Any, params: Any) -> np.ndarray:
    sketch = Sketch(2.6 * max(float(params.l), 1))
    sketch.stroke([(0, 0), (0, float(params.l))], 0.02, "faint")
    sketch.stroke([(0, 0), _upright(-state.theta, params.l)], 0.16, "red")
    sketch.stroke((0, 0), 0.1)
    return sketch.picture()


def _acrobot(state: Any, params: Any) -> np.ndarray:
    sketch = Sketch(2.3 * (max(float(params.link_length_1), 1) + 1))
    elbow = _upright(np.pi - state.joint_angle1, params.link_length_1)
    hand = elbow + _upright(np.pi - state.joint_angle1 - state.joint_angle2, params.link_length_2)
    sketch.stroke([(-9, 1), (9, 1)], 0.03, "green")
    sketch.stroke([(0, 0), elbow], 0.18)
    sketch.stroke([elbow, hand], 0.18, "red")
    return sketch.picture()


def _mountain_car(state: Any, params: Any) -> np.ndarray:
    def ground(x: Any) -> np.ndarray:
        return np.stack([x, 0.4 * np.sin(3 * x)], axis=-1)

    sketch, flag = Sketch(2, (-0.3, 0.08), (320, 200)), ground(np.float32(params.goal_position))
    sketch.stroke(ground(np.linspace(-1.2, 0.6, 60)), 0.015)
    sketch.stroke([flag, flag + np.array([0, 0.18])], 0.025, "green")
    sketch.stroke(ground(state.position) + np.array([0, 0.06]), 0.11, "red")
    return sketch.picture()


def _planes(obs: np.ndarray) -> np.ndarray:
    """Each cell takes the colour of its last channel that is on."""
    palette = np.vstack([[24, 28, 36], colormaps["tab10"](range(10), bytes=True)[:, :3]])
    top = ((obs > 0) * np.arange(1, obs.shape[-1] + 1)).max(axis=-1)
    return palette.astype(np.uint8)[top].repeat(20, axis=0).repeat(20, axis=1)

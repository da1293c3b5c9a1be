"""Kinetix's JSON levels. Its own reader takes seconds for each, and checks nothing."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import ladle
from ladle_plugins.kinetix.world import World

PARTS = ("polygon", "circle", "joint", "thruster")

# Fields of a level that a file keeps with each part, by the part and the name there.
ATTACHED = {
    "polygon_shape_roles": ("polygon", "role"),
    "polygon_densities": ("polygon", "density"),
    "circle_shape_roles": ("circle", "role"),
    "circle_densities": ("circle", "density"),
    "motor_bindings": ("joint", "motor_binding"),
    "thruster_bindings": ("thruster", "thruster_binding"),
}

HIGHEST = {"role": 3, "motor_binding": 3, "thruster_binding": 1, "n_vertices": 4}

# Settings in a file that do not change its physics, or that the recipe decides.
FREE = {"max_timesteps", "dense_reward_scale", "pixels_per_unit", "screen_dim", "downscale"}
FREE |= {f"num_{part}s" for part in PARTS}


def parse(text: str, world: World) -> ladle.Tree:
    """A level, padded with inactive parts to the world's size."""
    try:
        document = json.loads(text)
        _expect_to_fit(document, world)
        return _level(document["env_state"], world)
    except ladle.InputError:
        raise
    except json.JSONDecodeError as error:
        raise _refusal(f"is not JSON: {error.msg}.", f"line {error.lineno}") from error
    except KeyError as error:
        raise _refusal(f"is no Kinetix level, as it lacks {error}.") from error
    except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise _refusal(f"is no Kinetix level: {error}.") from error


def _expect_to_fit(document: Mapping[str, Any], world: World) -> None:
    for part in PARTS:
        count, room = len(document["env_state"][part]), getattr(world.static, f"num_{part}s")
        if count > room:
            message = (
                f'has {count} {part}s, but size "{world.size}" holds {room}. Use a larger size.'
            )
            raise _refusal(message)
    for table, usual in (("env_params", world.params), ("static_env_params", world.static)):
        for name, value in document[table].items():
            if name not in FREE and not math.isclose(
                value, wanted := getattr(usual, name), rel_tol=1e-6
            ):
                raise _refusal(f"was made for {name} = {value}, but all levels run with {wanted}.")


def _level(given: Mapping[str, Any], world: World) -> ladle.Tree:
    empty, changes = world.empty, {}
    for part in PARTS:
        blank = getattr(empty, part)
        columns = {name: _column(given[part], name, like) for name, like in vars(blank).items()}
        changes[part] = blank.replace(**columns)
    for field, (part, name) in ATTACHED.items():
        changes[field] = _column(given[part], name, getattr(empty, field))

    # Parts point at polygons and then circles in one list, which padding lengthens in the middle.
    polygons, shapes = len(given["polygon"]), len(given["polygon"]) + len(given["circle"])
    for part, name in (("joint", "a_index"), ("joint", "b_index"), ("thruster", "object_index")):
        index = getattr(changes[part], name)
        if ((index < 0) | (index >= shapes))[changes[part].active].any():
            raise _refusal(f"has a {part} whose {name} is no shape of the level.")
        index += (index >= polygons) * (world.static.num_polygons - polygons)
    gravity = _column([given], "gravity", empty.gravity[None])[0]
    level = empty.replace(gravity=gravity, **changes)
    return level.replace(collision_matrix=np.asarray(_collisions(world, level)))


def _column(rows: Sequence[Mapping[str, Any]], name: str, like: np.ndarray) -> np.ndarray:
    column = np.zeros_like(like)
    for index, row in enumerate(rows):
        value = np.array(_listed(row[name]), float)
        fits = np.abs(value) < 2**31 if like.dtype.kind == "f" else np.isin(value, range(-1, 256))
        if value.shape != like.shape[1:] or not fits.all():
            raise ValueError(f"{name} must be finite {like.dtype} of shape {list(like.shape[1:])}")
        if name in HIGHEST and row["active"] and not 0 <= value <= HIGHEST[name]:
            raise ValueError(f"{name} must be from 0 to {HIGHEST[name]}")
        column[index] = value
    return column


def _listed(value: Any) -> Any:
    """A file may write a list as an object with the keys "0", "1" and so on."""
    return [_listed(value[str(n)]) for n in range(len(value))] if isinstance(value, dict) else value


@functools.partial(jax.jit, static_argnums=0)
def _collisions(world: World, level: ladle.Tree) -> jax.Array:
    return world.collision_matrix(level)


def _refusal(message: str, where: str = "") -> ladle.InputError:
    return ladle.InputError(ladle.Problem("", message, where))

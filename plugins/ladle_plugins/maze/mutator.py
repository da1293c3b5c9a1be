"""Random edits to a maze."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.maze.env import needs_maze
from ladle_plugins.maze.level import Level, pick_cell, shortest_path

# Of detours' edits, this share moves the goal, and as many move the agent.
MOVING_SHARE = 0.15


@ladle.component
class MazeEdits:
    """ACCEL's edits in sequence, each at random: nothing, flip a cell, or move the goal.

    The agent stays put, and the padding around a small level stays wall.
    """

    num_edits: int = ladle.setting(
        default=5, doc="Edits for each child.", minimum=1, maximum=10_000
    )
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        return needs_maze(self.spec)

    def __call__(self, key: jax.Array, level: Level) -> Level:
        def edit(level: Level, noise: jax.Array) -> tuple[Level, None]:
            kind = (noise[0] * 3).astype(int)
            return _edited(level, noise[1], flip=kind == 1, goal_moves=kind == 2), None

        return jax.lax.scan(edit, level, jax.random.uniform(key, (self.num_edits, 2)))[0]


@ladle.component
class MazeDetours:
    """Random edits, of which those that cut off the goal or open a short cut to it are undone.

    An edit flips a cell, or moves the goal or the agent. Over generations the way grows long.
    """

    num_edits: int = ladle.setting(
        default=12, doc="Edits tried for each child.", minimum=1, maximum=10_000
    )
    kept_length: float = ladle.setting(
        default=0.9, doc="The share of the shortest path that an edit must leave.", minimum=0
    )
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        return needs_maze(self.spec)

    def __call__(self, key: jax.Array, level: Level) -> Level:
        def measured(level: Level) -> tuple[Level, jax.Array]:
            moves, solvable = shortest_path(level)
            return level, moves * solvable

        def attempt(before: tuple[Level, jax.Array], noise: jax.Array) -> ladle.Tree:
            goal_moves, agent_moves = noise[0] < MOVING_SHARE, noise[0] > 1 - MOVING_SHARE
            flip = ~goal_moves & ~agent_moves
            after = measured(_edited(before[0], noise[1], flip, goal_moves, agent_moves))
            return kit.select(after[1] >= self.kept_length * before[1], after, before), None

        noise = jax.random.uniform(key, (self.num_edits, 2))
        return jax.lax.scan(attempt, measured(level), noise)[0][0]


def _edited(
    level: Level,
    noise: jax.Array,
    flip: jax.Array,
    goal_moves: jax.Array,
    agent_moves: jax.Array | bool = False,
) -> Level:
    """The level after at most one kind of edit, at a cell that holds neither agent nor goal."""
    y, x = np.indices(level.walls.shape)
    inside = (x < level.extent[0]) & (y < level.extent[1])
    allowed = inside & ~level.at(level.agent) & ~level.at(level.goal) & (flip | ~level.walls)
    cell = pick_cell(allowed, noise)
    return ladle.replace(
        level,
        walls=level.walls ^ (flip & allowed & level.at(cell)),
        goal=jnp.where(goal_moves & allowed.any(), cell, level.goal),
        agent=jnp.where(agent_moves & allowed.any(), cell, level.agent),
    )

"""Maze levels, their generator and their shortest paths."""

import jax
import jax.numpy as jnp
import numpy as np

import ladle

FORWARD = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], np.int32)
"""The step (x, y) for each heading: east, south, west, north."""


@ladle.record
class Level:
    """`walls` is indexed [y, x], and `agent` and `goal` are (x, y). y grows downwards.

    `extent` is the level's own (width, height). The grid beyond it is padding, and always wall.
    """

    walls: ladle.Tree
    agent: ladle.Tree
    heading: ladle.Tree
    goal: ladle.Tree
    extent: ladle.Tree

    def at(self, position: jax.Array) -> jax.Array:
        """A grid that is true at one position."""
        y, x = np.indices(self.walls.shape)
        return (x == position[0]) & (y == position[1])


def pick_cell(allowed: jax.Array, noise: jax.Array) -> jax.Array:
    """The (x, y) of a uniform cell among those allowed, from noise in [0, 1)."""
    order = jnp.cumsum(allowed.ravel())
    cell = jnp.argmax(order > (noise * order[-1]).astype(int)).astype(jnp.int32)
    return jnp.stack([cell % allowed.shape[1], cell // allowed.shape[1]])


def scatter_walls(key: jax.Array, width: int, height: int, num_walls: int) -> Level:
    """Draw walls with replacement, then the agent and the goal on free cells. May be unsolvable."""
    noise = jax.random.uniform(key, (num_walls + 3,), jnp.float32)
    drawn = (noise[3:] * (width * height)).astype(int)
    walls = jnp.zeros(width * height, bool).at[drawn].set(True).reshape(height, width)
    agent = pick_cell(~walls, noise[0])
    goal = pick_cell((~walls).at[agent[1], agent[0]].set(False), noise[1])
    heading = (noise[2] * 4).astype(jnp.int32)
    extent = jnp.array([width, height], jnp.int32)
    return Level(walls=walls, agent=agent, heading=heading, goal=goal, extent=extent)


def shortest_path(level: Level) -> tuple[jax.Array, jax.Array]:
    """The fewest moves from agent to goal, not counting turns, and whether there is a way."""

    def searching(search: ladle.Tree) -> jax.Array:
        _, frontier, _ = search
        return frontier.any() & ~frontier[level.goal[1], level.goal[0]]

    def widen(search: ladle.Tree) -> ladle.Tree:
        closed, frontier, moves = search
        edge = jnp.pad(frontier, 1)
        frontier = (edge[:-2, 1:-1] | edge[2:, 1:-1] | edge[1:-1, :-2] | edge[1:-1, 2:]) & ~closed
        return closed | frontier, frontier, moves + 1

    start = level.at(level.agent)
    _, frontier, moves = jax.lax.while_loop(
        searching, widen, (level.walls | start, start, jnp.int32(0))
    )
    return moves, frontier.any()

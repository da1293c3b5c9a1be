"""A teacher's way to build a maze, as in JaxUED's PAIRED."""

from typing import Any

import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.maze.level import Level, pick_cell

GOAL, HEADING, AGENT = range(3)


@ladle.record
class Draft:
    level: Level
    time: jax.Array
    noise: jax.Array


@ladle.component
class MazeBuilder:
    """An action is a cell. The first three set the goal, heading and agent; the rest flip walls.

    It sees planes for walls, goal and agent, the step's number, and noise that lasts the episode.
    """

    max_steps: int = ladle.setting(default=50, doc="Actions in all.", minimum=3, maximum=100_000)
    noise_size: int = ladle.setting(default=16, doc="Random numbers to see.", minimum=1)
    sides: tuple[int, int] = ladle.loaded(static=True)

    @property
    def action_space(self) -> ladle.Discrete:
        return ladle.Discrete(self.sides[0] * self.sides[1])

    def for_task(self, env: Any) -> "MazeBuilder":
        if not isinstance(jax.eval_shape(env.sample_level, jax.random.key(0)), Level):
            raise ladle.InputError(ladle.Problem("editor", "builds only mazes. Choose another."))
        return ladle.replace(self, sides=(env.width, env.height))

    def sample_level(self, key: jax.Array) -> tuple[()]:
        return ()

    def reset(self, key: jax.Array, level: tuple[()]) -> tuple[Draft, ladle.Tree]:
        nowhere, zero = jnp.full(2, -1, jnp.int32), jnp.int32(0)
        walls, extent = jnp.zeros(self.sides[::-1], bool), jnp.array(self.sides, jnp.int32)
        blank = Level(walls=walls, agent=nowhere, heading=zero, goal=nowhere, extent=extent)
        draft = Draft(level=blank, time=zero, noise=jax.random.uniform(key, (self.noise_size,)))
        return draft, self._observe(draft)

    def step(self, state: Draft, key: jax.Array, action: jax.Array) -> tuple[Draft, ladle.Outcome]:
        level, time, action = state.level, state.time, action.astype(jnp.int32)
        cell, free = jnp.stack(jnp.divmod(action, self.sides[0])[::-1]), ~level.at(level.goal)
        start = jnp.where(
            (cell == level.goal).all(), pick_cell(free, jax.random.uniform(key)), cell
        )
        level = ladle.replace(
            level,
            goal=jnp.where(time == GOAL, cell, level.goal),
            heading=jnp.where(time == HEADING, action % 4, level.heading),
            agent=jnp.where(time == AGENT, start, level.agent),
            walls=level.walls ^ ((time > AGENT) & level.at(cell) & free & ~level.at(level.agent)),
        )
        state, over = ladle.replace(state, level=level, time=time + 1), time + 1 == self.max_steps
        return state, ladle.Outcome(obs=self._observe(state), reward=jnp.zeros(()), terminated=over)

    def level(self, state: Draft) -> Level:
        return state.level

    def _observe(self, state: Draft) -> dict[str, jax.Array]:
        level, time = state.level, jax.nn.one_hot(state.time, self.max_steps)
        image = jnp.stack([level.walls, level.at(level.goal), level.at(level.agent)], axis=-1)
        return {"image": image, "time": time, "noise": state.noise}

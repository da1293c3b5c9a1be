"""The maze's rules."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import setting
from ladle_plugins.maze import picture, text
from ladle_plugins.maze.builder import MazeBuilder
from ladle_plugins.maze.level import FORWARD, Level, scatter_walls, shortest_path

LEFT, RIGHT, AHEAD = range(3)
MAX_SIDE = 255

CODES: dict[str, np.ndarray] = {
    "minigrid": np.array([(1, 0, 0), (2, 5, 0), (8, 1, 0)], np.float32) / 10,
    "planes": np.array([(0, 0), (1, 0), (0, 1)], np.float32),
}
"""The channels of floor, wall and goal."""


@ladle.record
class MazeState:
    """`level` has the agent where it is now."""

    level: Level
    time: jax.Array


@ladle.component
class Maze:
    """Find the goal in a grid, seeing only a square ahead. It follows JaxUED's maze step for step.

    Actions 0, 1 and 2 turn left, turn right and step forward; any others only spend a step.
    """

    width: int = setting(default=13, doc="Columns.", minimum=2, maximum=MAX_SIDE)
    height: int = setting(default=13, doc="Rows.", minimum=2, maximum=MAX_SIDE)
    num_walls: int = setting(
        default=25, doc="Cells drawn for walls, with replacement, in a new level.", minimum=0
    )
    max_steps: int = setting(default=250, doc="The time limit.", minimum=1, maximum=100_000)
    view_size: int = setting(default=5, doc="The view's side; odd.", minimum=1, maximum=MAX_SIDE)
    num_actions: int = setting(default=7, doc="3 leaves out the idle ones.", minimum=3, maximum=7)
    channels: Literal["minigrid", "planes"] = setting(
        default="minigrid",
        doc="MiniGrid's three codes over 10, or one plane each for wall and goal.",
    )
    time_penalty: float = setting(
        default=0.9, doc="The goal on step n pays 1 − time_penalty · n / max_steps.", minimum=0
    )

    level_suffix: ClassVar = ".txt"
    idle_action: ClassVar = AHEAD + 1

    @property
    def action_space(self) -> ladle.Discrete:
        return ladle.Discrete(self.num_actions)

    @property
    def generated_suite(self) -> str:
        """The default 25 walls would crowd a small maze, so it gets one for every four cells."""
        if (cell_count := self.width * self.height) >= 100:
            return "solvable_mazes"
        return f'{{name="solvable_mazes", num_walls={cell_count // 4}}}'

    def check(self) -> Iterator[ladle.Problem]:
        yield from self.check_walls(self.num_walls)
        if self.view_size % 2 == 0:
            message = f"{self.view_size} leaves the agent off centre. Use an odd number."
            yield ladle.Problem("view_size", message)

    def check_walls(self, num_walls: int) -> Iterator[ladle.Problem]:
        if num_walls > (most := self.width * self.height - 2):
            message = f"{num_walls} may leave no room for agent and goal. Use at most {most}."
            yield ladle.Problem("num_walls", message)

    def sample_level(self, key: jax.Array) -> Level:
        return scatter_walls(key, self.width, self.height, self.num_walls)

    def reset(self, key: jax.Array, level: Level) -> tuple[MazeState, ladle.Tree]:
        return MazeState(level=level, time=jnp.int32(0)), self._observe(level)

    def step(
        self, state: MazeState, key: jax.Array, action: jax.Array
    ) -> tuple[MazeState, ladle.Outcome]:
        level, time = state.level, state.time + 1
        ahead = level.agent + jnp.asarray(FORWARD)[level.heading]
        wall, goal = self._look(level, ahead)
        agent = jnp.where((action == AHEAD) & ~wall & ~goal, ahead, level.agent)
        heading = (level.heading + (action == RIGHT) - (action == LEFT)) % 4
        level, success = (
            ladle.replace(level, agent=agent, heading=heading),
            (action == AHEAD) & goal,
        )
        return MazeState(level=level, time=time), ladle.Outcome(
            obs=self._observe(level),
            reward=jnp.where(success, 1 - self.time_penalty * (time / self.max_steps), 0),
            terminated=success,
            info={"success": success},
        )

    def measure_levels(self, levels: Level) -> ladle.Metrics:
        moves, solvable = jax.vmap(shortest_path)(levels)
        padding = self.width * self.height - levels.extent.prod(axis=1)
        return {
            "walls": levels.walls.sum(axis=(1, 2)) - padding,
            "solvable": solvable,
            "shortest_path": ladle.Mean(moves, solvable),
        }

    def parse_level(self, source: str) -> Level:
        return text.parse(source, self.width, self.height)

    def format_level(self, level: Level) -> str:
        return text.written(level)

    def default_editor(self) -> MazeBuilder:
        return MazeBuilder()

    def render(self, state: MazeState) -> np.ndarray:
        level = state.level
        return picture.draw(level, level.agent + self._view()[level.heading])

    def _view(self) -> np.ndarray:
        """Offsets [heading, i, j, 2] of the cells in view. The agent is at the middle i, last j."""
        i, j = np.indices((self.view_size, self.view_size), np.int32)[..., None]
        ahead, right = (np.roll(FORWARD, -turns, axis=0)[:, None, None] for turns in (0, 1))
        return (self.view_size - 1 - j) * ahead + (i - self.view_size // 2) * right

    def _look(self, level: Level, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Which of the positions [..., 2] are wall or outside, and which are the goal."""
        x, y = cells[..., 0], cells[..., 1]
        outside = (x < 0) | (x >= self.width) | (y < 0) | (y >= self.height)
        wall = outside | jnp.asarray(level.walls).at[y, x].get(
            mode="clip", wrap_negative_indices=False
        )
        return wall, (x == level.goal[0]) & (y == level.goal[1])

    def _observe(self, level: Level) -> dict[str, jax.Array]:
        wall, goal = self._look(level, level.agent + jnp.asarray(self._view())[level.heading])
        floor_code, wall_code, goal_code = CODES[self.channels]
        image = jnp.where(
            goal[..., None], goal_code, jnp.where(wall[..., None], wall_code, floor_code)
        )
        return {"image": image, "heading": jax.nn.one_hot(level.heading, 4)}


def needs_maze(spec: ladle.Spec) -> Iterator[ladle.Problem]:
    if not isinstance(spec.task, Maze):
        yield ladle.Problem("", 'works only on mazes. Remove it, or set env = "maze".')

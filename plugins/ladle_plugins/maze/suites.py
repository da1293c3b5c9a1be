"""Held-out sets of mazes."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.curricula.sources import count_setting, held_out_key, numbered, seed_setting
from ladle_plugins.maze.env import Maze, needs_maze
from ladle_plugins.maze.level import FORWARD, Level, scatter_walls, shortest_path
from ladle_plugins.maze.text import padded

PUBLISHED = (
    "SixteenRooms",
    "SixteenRooms2",
    "Labyrinth",
    "LabyrinthFlipped",
    "Labyrinth2",
    "StandardMaze",
    "StandardMaze2",
    "StandardMaze3",
)
PUBLISHED_SIDE = 13
CANDIDATES_AT_ONCE = 256


@ladle.component
class SolvableMazes:
    """Randomly scattered walls, keeping the levels in which the goal can be reached."""

    count: int = count_setting()
    num_walls: int = ladle.setting(default=25, doc="Wall draws, with replacement.", minimum=0)
    seed: int = seed_setting()
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        yield from list(needs_maze(self.spec)) or self.spec.env.check_walls(self.num_walls)

    def load(self) -> ladle.LevelSet:
        env, kept, found = self.spec.env, list[Level](), 0
        while found < self.count:
            drawn = _candidates(self.seed, len(kept), env.width, env.height, self.num_walls)
            levels, solvable = jax.device_get(drawn)
            kept.append(kit.take(levels, solvable))
            found += solvable.sum()
        levels = jax.tree.map(lambda *parts: np.concatenate(parts)[: self.count], *kept)
        return numbered(levels, self.count)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _candidates(seed: int, batch: int, *sizes: int) -> tuple[Level, jax.Array]:
    keys = jax.random.split(jax.random.fold_in(held_out_key(seed), batch), CANDIDATES_AT_ONCE)
    levels = jax.vmap(lambda key: scatter_walls(key, *sizes))(keys)
    return levels, jax.vmap(shortest_path)(levels)[1]


@ladle.component
class PerfectMazes:
    """Corridors with exactly one way between any two cells."""

    count: int = count_setting()
    longest: bool = ladle.setting(
        default=False, doc="Put agent and goal at the ends of the longest way, not at random."
    )
    seed: int = seed_setting()
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        yield from list(needs_maze(self.spec)) or _room_for(self.spec.env, 3, "corridors")

    def load(self) -> ladle.LevelSet:
        env = self.spec.env
        columns, rows = (np.arange(-1, side + 1, 2) for side in (env.width, env.height))
        return _floor_plans(env, self.count, self.seed, columns, rows, 0, self.longest)


@ladle.component
class Rooms:
    """A grid of rooms, all of which can be reached through doors."""

    count: int = count_setting()
    num_rooms: int = ladle.setting(default=4, doc="Rooms along each side.", minimum=2)
    extra_doors: float = ladle.setting(
        default=0.5, doc="The chance of a door where none is needed.", minimum=0, maximum=1
    )
    seed: int = seed_setting()
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        side, what = 2 * self.num_rooms - 1, f"{self.num_rooms} rooms a side"
        yield from list(needs_maze(self.spec)) or _room_for(self.spec.env, side, what)

    def load(self) -> ladle.LevelSet:
        env, lines = self.spec.env, np.arange(self.num_rooms + 1)
        columns, rows = (
            lines * (side + 1) // self.num_rooms - 1 for side in (env.width, env.height)
        )
        return _floor_plans(env, self.count, self.seed, columns, rows, self.extra_doors)


@ladle.component
class PublishedMazes:
    """The mazes that papers report on, from the jaxued package (Coward et al., 2024)."""

    names: tuple[str, ...] = ladle.setting(default=PUBLISHED, doc="Which of the eight.")
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        yield from list(needs_maze(self.spec)) or _room_for(self.spec.env, PUBLISHED_SIDE, "these")
        if not importlib.util.find_spec("jaxued"):
            yield ladle.Problem("", "needs the jaxued package. Run: pip install jaxued")
        known = {kit.canonical(name) for name in PUBLISHED}
        for name in self.names:
            if kit.canonical(name) not in known:
                yield ladle.Problem("names", f'unknown "{name}". {kit.suggest(name, PUBLISHED)}')
        if not self.names:
            yield ladle.Problem("names", "is empty. Leave it out to get all eight.")

    def load(self) -> ladle.LevelSet:
        from jaxued.environments.maze.level import prefabs

        wanted = {kit.canonical(name) for name in self.names}
        names = tuple(name for name in PUBLISHED if kit.canonical(name) in wanted)
        levels = [self.spec.env.parse_level(prefabs[name]) for name in names]
        return ladle.LevelSet(names=names, levels=_stack(levels))


def _room_for(env: Maze, side: int, what: str) -> Iterator[ladle.Problem]:
    if min(env.width, env.height) < side:
        yield ladle.Problem("", f"{what} need env.width and env.height of at least {side}.")


def _stack(levels: list[Level]) -> Level:
    return jax.tree.map(lambda *parts: np.stack(parts), *levels)


def _floor_plans(
    env: Maze,
    count: int,
    seed: int,
    columns: np.ndarray,
    rows: np.ndarray,
    extra_doors: float,
    longest: bool = False,
) -> ladle.LevelSet:
    """Levels with walls along the given columns and rows, of which the outer lie off the level."""
    levels = []
    for index in range(count):
        random = np.random.default_rng([seed, index])
        walls = np.zeros((rows[-1], columns[-1]), bool)
        walls[rows[1:-1]] = walls[:, columns[1:-1]] = True
        for (x, y), (next_x, next_y) in _doors(
            random, len(columns) - 1, len(rows) - 1, extra_doors
        ):
            door_x = (
                columns[next_x] if next_x > x else random.integers(columns[x] + 1, columns[x + 1])
            )
            door_y = rows[next_y] if next_y > y else random.integers(rows[y] + 1, rows[y + 1])
            walls[door_y, door_x] = False
        agent, goal = random.choice(np.argwhere(~walls)[:, ::-1], 2, replace=False)
        if longest:
            # In a tree, the cell farthest from any cell is one end of a longest way.
            agent = _farthest(walls, agent)
            goal = _farthest(walls, agent)
        levels.append(padded(walls, agent, int(random.integers(4)), goal, env.width, env.height))
    return numbered(_stack(levels), count)


def _farthest(walls: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The cell that a breadth-first search reaches last."""
    unseen = {(x, y) for y, x in np.argwhere(~walls).tolist()} - {tuple(start)}
    reached = [tuple(start)]
    for x, y in reached:
        onward = [(x + dx, y + dy) for dx, dy in FORWARD.tolist() if (x + dx, y + dy) in unseen]
        unseen.difference_update(onward)
        reached += onward
    return np.array(reached[-1])


def _doors(
    random: np.random.Generator, across: int, down: int, extra: float
) -> list[tuple[tuple[int, int], ...]]:
    """Pairs of rooms to join: a random depth-first tree, and each other pair by chance."""
    rooms = [(x, y) for x in range(across) for y in range(down)]
    path = [rooms[random.integers(len(rooms))]]
    unvisited, tree = set(rooms) - set(path), set()
    while path:
        x, y = path[-1]
        if onward := [
            room for dx, dy in FORWARD.tolist() if (room := (x + dx, y + dy)) in unvisited
        ]:
            room = onward[random.integers(len(onward))]
            tree.add(tuple(sorted([(x, y), room])))
            unvisited.remove(room)
            path.append(room)
        else:
            path.pop()
    pairs = [((x, y), (x + dx, y + dy)) for x, y in rooms for dx, dy in ((1, 0), (0, 1))]
    inside = [pair for pair in pairs if pair[1][0] < across and pair[1][1] < down]
    return [pair for pair in inside if pair in tree or random.random() < extra]

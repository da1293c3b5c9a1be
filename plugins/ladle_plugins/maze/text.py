"""The text format: `#` wall, `.` floor, `G` goal, and one of `> v < ^` for the agent."""

import statistics

import numpy as np

import ladle
from ladle_plugins.maze.level import Level

ARROWS = ">v<^"
MAX_PROBLEMS = 10


def parse(text: str, width: int, height: int) -> Level:
    """Read a level, and pad it with wall on the right and below to the given size.

    Blank lines, space around a row and letter case do not matter.
    """
    lines = enumerate(text.split("\n"), 1)
    rows = {number: row for number, line in lines if (row := line.strip())}
    if problems := _faults(rows, width, height):
        raise ladle.InputError(*problems[:MAX_PROBLEMS])
    grid = np.array([list(row.lower()) for row in rows.values()])
    (agent,), (goal,) = np.argwhere(np.isin(grid, list(ARROWS))), np.argwhere(grid == "g")
    return padded(
        grid == "#", agent[::-1], ARROWS.index(grid[tuple(agent)]), goal[::-1], width, height
    )


def written(level: Level) -> str:
    """A level of NumPy arrays, without its padding."""
    grid = np.where(level.walls, "#", ".")[: level.extent[1], : level.extent[0]]
    grid[*level.goal[::-1]], grid[*level.agent[::-1]] = "G", ARROWS[level.heading]
    return "".join("".join(row) + "\n" for row in grid)


def padded(
    walls: np.ndarray, agent: np.ndarray, heading: int, goal: np.ndarray, width: int, height: int
) -> Level:
    margins = ((0, height - walls.shape[0]), (0, width - walls.shape[1]))
    return Level(
        walls=np.pad(walls, margins, constant_values=True),
        agent=np.array(agent, np.int32),
        heading=np.int32(heading),
        goal=np.array(goal, np.int32),
        extent=np.array(walls.shape[::-1], np.int32),
    )


def _faults(rows: dict[int, str], width: int, height: int) -> list[ladle.Problem]:
    if not rows:
        return [ladle.Problem("", "is empty. Draw a maze with # . G and one of > v < ^.")]
    faults: list[tuple[int, str]] = []
    first, length = next(iter(rows)), statistics.mode(map(len, rows.values()))
    for number, row in rows.items():
        if strays := [c for c in row if c not in f"#.GgV{ARROWS}"]:
            place = f"{strays[0]!r} is no cell (cell {row.index(strays[0]) + 1} of the row)."
            faults.append((number, f"{place} Use # for wall, . for floor, G, or one of > v < ^."))
        elif len(row) != length:
            faults.append((number, f"has {len(row)} cells, not {length}. Make the rows equal."))
    if length > width or len(rows) > height:
        sizes = f"the maze is {length}×{len(rows)}, but the environment is {width}×{height}."
        faults.append((first, f"{sizes} Shrink it, or raise env.width and env.height."))
    problems = [ladle.Problem("", message, f"line {number}") for number, message in faults]
    for thing, marks, how in (("agent", f"V{ARROWS}", "one of > v < ^"), ("goal", "Gg", "a G")):
        found = [number for number, row in rows.items() for cell in row if cell in marks]
        if not found:
            problems.append(ladle.Problem("", f"has no {thing}. Add {how}."))
        elif len(found) > 1:
            message = f"has a second {thing}, after the one on line {found[0]}. Keep one."
            problems.append(ladle.Problem("", message, f"line {found[1]}"))
    return problems

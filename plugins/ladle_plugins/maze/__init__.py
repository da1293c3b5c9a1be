"""A partially observed grid maze, as in the curriculum literature."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("env", "maze", f"{__name__}.env:Maze")
    yield ladle.Entry("mutator", "maze_edits", f"{__name__}.mutator:MazeEdits")
    yield ladle.Entry("mutator", "maze_detours", f"{__name__}.mutator:MazeDetours")
    yield ladle.Entry("editor", "maze_builder", f"{__name__}.builder:MazeBuilder")
    yield ladle.Entry("levels", "solvable_mazes", f"{__name__}.suites:SolvableMazes")
    yield ladle.Entry("levels", "perfect_mazes", f"{__name__}.suites:PerfectMazes")
    yield ladle.Entry("levels", "rooms", f"{__name__}.suites:Rooms")
    yield ladle.Entry("levels", "published_mazes", f"{__name__}.suites:PublishedMazes")

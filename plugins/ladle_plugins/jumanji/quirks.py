"""What is true of single jumanji environments, and cannot be read off their interface.

The tables go by the part of an id before its first hyphen.
"""

from collections.abc import Callable
from typing import Any

JOINT_MASK = frozenset({"BinPack", "FlatPack", "Minesweeper", "Sudoku", "Tetris"})
"""One mask covers all combinations of their choices, so these count as one action."""

LONGEST: dict[str, Callable[[Any], int]] = {
    "BinPack": lambda env: env.generator.max_num_items,
    "CVRP": lambda env: 2 * env.num_nodes,
    "FlatPack": lambda env: env.num_blocks,
    "Game2048": lambda env: 10_000,
    "GraphColoring": lambda env: env.num_nodes,
    "JobShop": lambda env: env.num_jobs * env.max_num_ops * env.max_op_duration,
    "Knapsack": lambda env: env.num_items,
    "Minesweeper": lambda env: env.num_rows * env.num_cols - env.num_mines,
    "MultiCVRP": lambda env: 2 * env._num_customers + 1,
    "Sudoku": lambda env: 81,
    "TSP": lambda env: env.num_cities,
}
"""For those without a time limit, the most steps that an episode can take. 2048's is our own."""

TIMED_REWARD = frozenset({"SearchAndRescue"})
"""Their reward reads the time limit, which so is an ending and must stay as it is."""

SHOWS_REWARD = frozenset({"PacMan", "SearchAndRescue"})
"""An observation holds the return so far: as `score`, or as `targets_remaining`."""

SOLVED: dict[str, Callable[[Any], Any]] = {
    "Maze": lambda step: step.reward > 0,
    "RubiksCube": lambda step: step.reward > 0,
    "SlidingTilePuzzle": lambda step: step.extras["prop_correctly_placed"] == 1,
    "Sokoban": lambda step: step.extras["solved"],
    "Sudoku": lambda step: step.reward > 0,
}

IDLE = {"LevelBasedForaging": 0, "Connector": 0, "PacMan": 4, "RobotWarehouse": 0}

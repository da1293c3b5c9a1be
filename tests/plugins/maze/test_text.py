import chex
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ladle
from ladle import kit
from ladle_plugins.maze.env import Maze
from ladle_plugins.maze.text import ARROWS, parse

CLEAN = ".#G\nv..\n"


def write(level):
    width, height = level.extent
    grid = np.where(level.walls[:height, :width], "#", ".")
    grid[*level.agent[::-1]], grid[*level.goal[::-1]] = ARROWS[level.heading], "G"
    return "".join("".join(row) + "\n" for row in grid)


def test_the_format():
    level = parse(CLEAN, 4, 3)
    assert (level.agent.tolist(), level.heading, level.goal.tolist()) == ([0, 1], 1, [2, 0])
    assert level.walls.astype(int).tolist() == [[0, 1, 0, 1], [0, 0, 0, 1], [1, 1, 1, 1]]
    assert write(level) == CLEAN


@pytest.mark.parametrize("text", ["\ufeff.#G\r\nv..", "\n  .#G \n\n\tv..\n\n", ".#g\rV.."])
def test_files_as_people_save_them_read_like_a_clean_one(write, text):
    levels = kit.read_levels(Maze(), write(text, "é.txt"))
    assert levels.names == ("é",)
    chex.assert_trees_all_equal(kit.take(levels.levels, 0), parse(CLEAN, 13, 13))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        (">.G\n\n..\n...", "line 3: has 2 cells, not 3"),
        (">G\n...\n...", "line 1: has 2 cells, not 3"),
        (">.G\n. .", "line 2: ' ' is no cell"),
        (">.G\nG..", "line 2: has a second goal, after the one on line 1"),
        (">.G\n<..", "line 2: has a second agent"),
        ("..G", "has no agent"),
        (">..", "has no goal"),
        (">....G", "the maze is 6×1, but the environment is 5×5"),
    ],
)
def test_a_malformed_maze_is_refused_by_line(text, message):
    with pytest.raises(ladle.InputError, match=message):
        parse(text, 5, 5)


@settings(max_examples=300)
@given(st.integers(0, 8), st.integers(0, 2), st.text("#.Gg>v<^V \n\rİx\x00", max_size=4))
def test_any_text_is_read_faithfully_or_refused(start, length, insert):
    text = CLEAN[:start] + insert + CLEAN[start + length :]
    try:
        level = parse(text, 5, 5)
    except ladle.InputError as error:
        assert error.problems
    else:
        assert write(level).lower().split() == text.lower().split()

import chex
import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import csgraph

import ladle
from ladle import kit
from ladle.graph.building import draft


def load(suite, **env):
    overrides = {"eval.suites": {"rooms": "none", "a": suite}, "env": env}
    return draft(ladle.load_recipe("maze/quickstart", overrides)).suites["a"].load()


def regions(levels):
    """For each level: the regions of floor, and whether agent and goal share one."""
    for walls, agent, goal in zip(levels.walls, levels.agent, levels.goal, strict=True):
        labels, count = ndimage.label(~walls)
        joined = labels[agent[1], agent[0]] == labels[goal[1], goal[0]] > 0
        yield count, joined and (agent != goal).any()


def test_solvable_mazes_are_solvable_and_independent_of_their_count_and_of_training():
    levels = load({"name": "solvable_mazes", "num_walls": 90, "count": 300}).levels
    assert all(joined for _, joined in regions(levels))
    assert len({walls.tobytes() for walls in levels.walls}) == 300
    fewer = load({"name": "solvable_mazes", "num_walls": 90, "count": 5}, num_walls=0).levels
    chex.assert_trees_all_equal(fewer, kit.take(levels, slice(5)))


@pytest.mark.parametrize(("width", "height"), [(13, 13), (8, 11)])
def test_perfect_mazes_are_trees(width, height):
    levels = load({"name": "perfect_mazes", "count": 20}, width=width, height=height).levels
    assert set(regions(levels)) == {(1, True)}
    floor = ~levels.walls
    passages = (floor[:, 1:] & floor[:, :-1]).sum((1, 2)) + (floor[..., 1:] & floor[..., :-1]).sum(
        (1, 2)
    )
    np.testing.assert_array_equal(passages, floor.sum((1, 2)) - 1)


@pytest.mark.parametrize(("extra", "doors"), [(0, 15), (1, 24)])
def test_rooms_are_joined_by_doors(extra, doors):
    levels = load({"name": "rooms", "count": 20, "extra_doors": extra}).levels
    assert set(regions(levels)) == {(1, True)}
    assert set(levels.walls.sum((1, 2))) == {6 * 13 - 9 - doors}


def test_the_published_mazes_come_by_name():
    pytest.importorskip("jaxued")
    assert len(load("published_mazes").names) == 8
    suite = load({"name": "published_mazes", "names": ["labyrinth"]})
    assert (suite.names, suite.levels.goal.tolist()) == (("Labyrinth",), [[6, 6]])
    with pytest.raises(ladle.InputError, match='Did you mean "SixteenRooms"'):
        load({"name": "published_mazes", "names": ["SixteenRoom"]})


def test_the_longest_way_through_a_perfect_maze_is_its_diameter():
    levels = load({"name": "perfect_mazes", "count": 5, "longest": True}).levels
    for walls, agent, goal in zip(levels.walls, levels.agent, levels.goal, strict=True):
        cells = np.argwhere(~walls)[:, ::-1]
        moves = csgraph.shortest_path(np.abs(cells[:, None] - cells).sum(axis=-1) == 1)
        start, end = (cells.tolist().index(cell.tolist()) for cell in (agent, goal))
        assert moves[start, end] == moves.max()

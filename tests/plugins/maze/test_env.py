import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ladle_plugins.maze.env import Maze
from ladle_plugins.maze.level import shortest_path
from ladle_plugins.maze.mutator import MazeDetours, MazeEdits
from ladle_plugins.maze.text import parse

KEY = jax.random.key(0)


def sample(env, count):
    return jax.jit(jax.vmap(env.sample_level))(jax.random.split(KEY, count))


def play(env, level, actions):
    def step(state, action):
        state, outcome = env.step(state, KEY, action)
        return state, (state.level.agent, outcome)

    state, obs = env.reset(KEY, level)
    return obs, *jax.lax.scan(step, state, jnp.asarray(actions))[1]


@pytest.mark.parametrize(
    ("width", "height", "num_walls", "view"), [(13, 13, 25, 5), (13, 13, 60, 5), (6, 4, 3, 3)]
)
def test_the_maze_agrees_with_jaxued_step_for_step(width, height, num_walls, view):
    theirs = pytest.importorskip("jaxued.environments.maze")
    env = Maze(width=width, height=height, num_walls=num_walls, view_size=view)
    peer = theirs.Maze(max_height=height, max_width=width, agent_view_size=view, normalize_obs=True)

    def play_peer(level, actions):
        def step(state, action):
            obs, state, reward, done, _ = peer.step(KEY, state, action, peer.default_params)
            return state, (obs, state.agent_pos, reward, done)

        same = theirs.Level(
            wall_map=level.walls,
            goal_pos=level.goal.astype("uint32"),
            agent_pos=level.agent.astype("uint32"),
            agent_dir=level.heading.astype("uint8"),
            width=width,
            height=height,
        )
        obs, state = peer.reset_to_level(KEY, same, peer.default_params)
        return obs, *jax.lax.scan(step, state.replace(agent_dir=level.heading), actions)[1]

    levels = sample(env, 500)
    actions = np.random.default_rng(0).choice([0, 1, 2, 2, 2, 2, 2, 3, 4, 5, 6], (500, 250))
    opening, position, outcome = jax.vmap(lambda *both: play(env, *both))(levels, actions)
    peer_opening, obs, peer_position, reward, done = jax.vmap(play_peer)(levels, actions)

    np.testing.assert_allclose(opening["image"], peer_opening.image, atol=1e-7)
    np.testing.assert_allclose(outcome.obs["image"], obs.image, atol=1e-7)
    np.testing.assert_array_equal(outcome.obs["heading"].argmax(-1), obs.agent_dir)
    np.testing.assert_array_equal(position, peer_position)
    np.testing.assert_allclose(outcome.reward, reward, atol=1e-6)
    np.testing.assert_array_equal(outcome.terminated.at[:, -1].set(True), done)
    assert outcome.terminated.any(axis=1).sum() > 50


def test_the_goal_pays_by_the_step_and_the_agent_stays():
    _, position, outcome = play(Maze(), parse(">G", 13, 13), [2])
    assert (outcome.reward[0], position[0].tolist()) == (pytest.approx(0.9964), [0, 0])
    assert play(Maze(time_penalty=0), parse("^G", 13, 13), [1, 2])[2].reward.tolist() == [0, 1]


def test_a_small_level_behaves_the_same_alone_and_padded():
    text, actions = ">..\n.#.\n..G", np.random.default_rng(0).choice([0, 1, 2, 2], 200)
    alone = play(Maze(width=3, height=3), parse(text, 3, 3), actions)
    jax.tree.map(np.testing.assert_array_equal, alone, play(Maze(), parse(text, 13, 13), actions))


@pytest.mark.parametrize(("draws", "walls", "solvable"), [(25, 23.3, 0.99), (60, 50.7, 0.85)])
def test_the_generator_has_the_published_statistics(draws, walls, solvable):
    env = Maze(num_walls=draws)
    levels = sample(env, 4000)
    measured, index = env.measure_levels(levels), np.arange(4000)
    assert measured["walls"].mean() == pytest.approx(walls, abs=0.2)
    assert measured["solvable"].mean() == pytest.approx(solvable, abs=0.02)
    assert (levels.agent != levels.goal).any(axis=1).all()
    for x, y in (levels.agent.T, levels.goal.T):
        assert not levels.walls[index, y, x].any()
        assert len(set((13 * y + x).tolist())) == 169
    np.testing.assert_allclose(np.bincount(levels.heading), 1000, atol=100)


@pytest.mark.parametrize(
    ("text", "moves"), [(">G", 1), (">#G\n.#.\n...", 6), (">#G\n.#.", None), (">#\n#G", None)]
)
def test_shortest_paths(text, moves):
    found, solvable = shortest_path(jax.tree.map(jnp.asarray, parse(text, 5, 5)))
    assert (found if solvable else None) == moves


def children(text, num_edits):
    level = parse(text, 6, 6)
    mutate = jax.vmap(MazeEdits(num_edits=num_edits), (0, None))
    return level, mutate(jax.random.split(KEY, 3000), level)


def test_one_edit_is_nothing_a_flip_or_a_move_of_the_goal_in_equal_parts():
    level, edited = children(">.#\n..G", 1)
    flips, moved = (
        (edited.walls != level.walls).sum(axis=(1, 2)),
        (edited.goal != level.goal).any(1),
    )
    assert (flips + moved <= 1).all()
    assert (flips.mean(), moved.mean()) == pytest.approx((1 / 3, 1 / 3), abs=0.03)
    assert set(map(tuple, edited.goal.tolist())) == {(2, 1), (1, 0), (0, 1), (1, 1)}


@pytest.mark.parametrize("text", [">.#\n..G", ">G", ">#G"])
def test_edits_spare_the_agent_the_goal_and_the_padding(text):
    level, edited = children(text, 30)
    (width, height), (x, y) = level.extent, edited.goal.T
    assert edited.walls[:, height:].all()
    assert edited.walls[:, :, width:].all()
    assert not edited.walls[:, 0, 0].any()
    assert not edited.walls[np.arange(3000), y, x].any()
    assert (edited.agent == 0).all()
    assert (x + y > 0).all()


def detours(level, count, **settings):
    mutate = jax.jit(jax.vmap(MazeDetours(**settings), (0, None)))
    return mutate(jax.random.split(KEY, count), level)


@pytest.mark.parametrize("text", [">.#\n..G", ">G", ">#G", ">.#..\n.#G#.\n....."])
def test_detours_keep_the_way_open_and_spare_the_padding(text):
    level = parse(text, 6, 6)
    edited = detours(level, 300, num_edits=30, kept_length=1.0)
    (moves, solvable), (width, height) = shortest_path(level), level.extent
    new_moves, new_solvable = jax.vmap(shortest_path)(edited)
    assert not solvable or (new_solvable & (new_moves >= moves)).all()
    assert edited.walls[:, height:].all() and edited.walls[:, :, width:].all()
    for x, y in (edited.agent.T, edited.goal.T):
        assert not edited.walls[np.arange(300), y, x].any()
    assert (edited.agent != edited.goal).any(axis=1).all()


def test_detours_lengthen_the_way_only_because_short_cuts_are_undone():
    def mean_moves(kept_length):
        level = parse("\n".join([">G....", *["......"] * 5]), 6, 6)
        edited = detours(level, 100, num_edits=200, kept_length=kept_length)
        moves, solvable = jax.vmap(shortest_path)(edited)
        return (moves * solvable).mean()

    # No way through an empty 6 × 6 room is longer than 10 moves.
    assert mean_moves(0.0) < 5 and mean_moves(1.0) > 12

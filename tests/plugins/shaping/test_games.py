import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from ladle.core.devices import Devices
from ladle.graph.attempts import Evaluator
from ladle.graph.player import Player
from ladle_plugins.shaping import scripted
from ladle_plugins.shaping.coin_game import CoinGame, Layout
from ladle_plugins.shaping.matrix_game import MatrixGame

PLAYERS = {
    "c": scripted.AlwaysCooperate,
    "d": scripted.AlwaysDefect,
    "r": scripted.Random,
    "t": scripted.TitForTat,
}
LEFT, RIGHT, UP, DOWN = range(4)
KEY = jax.random.key(0)


def play(env, pair):
    spec = ladle.Spec(env=env, **dict.fromkeys(("rollout", "devices", "obs", "level", "picture")))
    one, other = (PLAYERS[letter](spec=spec).draw((), KEY, {}, 0)[1] for letter in pair)
    levels = jax.device_get(jax.jit(jax.vmap(env.sample_level))(jax.random.split(KEY, 256)))
    evaluator = Evaluator(4, Devices((jax.devices()[0],)), once=True)
    player = Player(
        env=env, policy=one.policy, variables=one.variables, opponent=other, greedy=True
    )
    attempts = evaluator(player, KEY, ladle.LevelSet(names=("",) * 256, levels=levels))
    return evaluator.summary(env, attempts)


@pytest.mark.parametrize(
    ("pair", "centred", "rewards", "statistics"),
    [
        ("cc", False, (0.35, 0.35), {"adversity": 0, "easy_misses": 0, "near_passes": 1}),
        ("dd", False, (0, 0), {"near_passes": 0, "action_entropy": np.log(4), "adversity": 0.5}),
        ("cd", True, (-0.27, 0.63), {"other_pickups": 0}),
        ("rr", False, (0, 0), {"easy_misses": 0.75, "reward_per_pickup": 0}),
        ("rd", False, (-0.53, 0.53), {}),
    ],
)
def test_scripted_players_score_the_known_values_in_the_coin_game(
    pair, centred, rewards, statistics
):
    found = play(CoinGame(centred=centred), pair)
    statistics |= {"reward_per_step": rewards[0], "opponent_reward_per_step": rewards[1]}
    assert {name: found[name] for name in statistics} == pytest.approx(statistics, abs=0.02)
    assert found["pickups"] == pytest.approx(found["own_pickups"] + found["other_pickups"])


def test_tit_for_tat_is_cheated_once():
    found = play(MatrixGame(payoffs=((4, 0), (3, 1)), max_steps=10), "td")
    assert found["reward_per_step"] == pytest.approx((0 + 9) / 10)
    assert found["opponent_reward_per_step"] == pytest.approx((3 + 9) / 10)
    assert found["cooperation"] == pytest.approx(0.1)


def test_a_matrix_game_shows_each_seat_its_own_move_first():
    env = MatrixGame()
    state, outcome = env.step(env.reset(KEY, ())[0], KEY, jnp.array([0, 1]))
    assert outcome.obs.tolist() == [[1, 0, 0, 1], [0, 1, 1, 0]]
    assert outcome.reward.tolist() == [-3, 0]
    assert env.tabulate(outcome.obs).argmax(axis=1).tolist() == [2, 3]
    assert (env.render(np.array(state)) != env.render(np.array([0, 0]))).any()


step = jax.jit(CoinGame.step)


@pytest.mark.parametrize(
    ("actions", "rewards"),
    [
        ((LEFT, UP), [0, 0]),
        ((RIGHT, UP), [1, 0]),
        ((LEFT, DOWN), [-2, 1]),
        ((RIGHT, DOWN), [-1, 1]),
    ],
)
def test_coins_pay_by_who_took_whose_across_the_edges(actions, rewards):
    before = Layout(players=np.array([[0, 3], [2, 0]]), coin=np.array([0, 0]), owner=np.int32(0))
    after, outcome = step(CoinGame(width=4), before, KEY, np.array(actions))
    assert outcome.reward.tolist() == rewards
    assert after.owner == any(rewards)
    assert any(rewards) or after.coin.tolist() == [0, 0]


@given(st.integers(0, 2**31), st.sampled_from([(1, 3, False), (4, 5, False), (4, 5, True)]))
def test_each_seat_sees_itself_first_and_the_coin_lies_free(seed, shape):
    env = CoinGame(height=shape[0], width=shape[1], centred=shape[2])
    key = jax.random.key(seed)
    level = jax.jit(CoinGame.sample_level)(env, key)
    state, outcome = jax.device_get(step(env, level, key, np.array([seed % 4, seed // 4 % 4])))
    assert not (state.players == state.coin).all(axis=1).any()
    for seat, planes in enumerate(outcome.obs.reshape(2, 4, *shape[:2])):
        expected = np.zeros_like(planes)
        expected[0, *state.players[seat]] = expected[1, *state.players[1 - seat]] = 1
        expected[2 + (state.owner != seat), *state.coin] = 1
        shift = (np.array(shape[:2]) // 2 - state.players[seat]) * env.centred
        np.testing.assert_array_equal(planes, np.roll(expected, shift, axis=(1, 2)))


def test_new_coins_are_uniform_over_the_free_cells():
    env, noise = CoinGame(), jnp.linspace(0, 1, 560, endpoint=False) + 1e-4
    for players, taken in [([[2, 2], [0, 1]], [1, 8]), ([[1, 1], [1, 1]], [4])]:
        coins = jax.vmap(env._free, (0, None))(noise, jnp.array(players))
        expected = [0 if cell in taken else 560 // (9 - len(taken)) for cell in range(9)]
        assert np.bincount(coins @ np.array([3, 1]), minlength=9).tolist() == expected


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("recipe", ["shaping/ipd_loqa", "shaping/coin_loqa_fast"])
def test_games_build_in_64_bit_mode(recipe):
    with jax.enable_x64():
        pipeline = ladle.build(ladle.load_recipe(recipe, {"rollout.num_envs": 8}))
        state = jax.eval_shape(pipeline.init, KEY)
    assert jax.tree.leaves(state.agent.variables.params)

import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle.graph.once import Draws, play_once
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.ppo.learner import PPO
from ladle_plugins.shaping.learner import PolicyGradient
from ladle_plugins.shaping.matrix_game import MatrixGame
from ladle_plugins.shaping.opponents import Pool
from ladle_plugins.shaping.shapers import Alignment

SMALL = {"rollout.num_envs": 16, "env.max_steps": 6, "eval.episodes": 8}
STATES = ("start", "cc", "cd", "dc", "dd")


def ipd(**overrides):
    return ladle.load_recipe("shaping/ipd_loqa", SMALL | overrides)


def with_learner(pipeline, **changes):
    """Other floats, for the same compilation."""
    agent = pipeline.parts.agent
    shaper = ladle.replace(agent.learner.shaper, weight=changes.pop("weight", 1.0))
    agent = ladle.replace(agent, learner=ladle.replace(agent.learner, shaper=shaper, **changes))
    return ladle.Pipeline(parts=ladle.replace(pipeline.parts, agents=(agent,)))


@pytest.mark.slow
def test_shaping_finds_tit_for_tat_and_a_weight_of_zero_defects():
    pipeline = ladle.build(ladle.load_recipe("shaping/ipd_loqa"))
    state = pipeline.init(jax.random.key(0))
    shaped, naive = (with_learner(pipeline, weight=w).train(state, 1500)[1] for w in (1.0, 0.0))
    start, cc, cd, dc, dd = (shaped[f"policy/{name}/cooperation"][-1] for name in STATES)
    assert min(start, cc, dc) > 0.8
    assert max(cd, dd) < 0.4
    assert max(naive[f"policy/{name}/cooperation"][-1] for name in STATES) < 0.1


def test_separate_optimisers_heed_the_weight_and_the_switch():
    settings = {"learner.shaping_learning_rate": 0.05, "learner.shaper.until": 2}
    pipeline = ladle.build(ipd(**settings))
    state = pipeline.init(jax.random.key(0))

    def chances(**changes):
        metrics = with_learner(pipeline, learning_rate=0.0, **changes).train(state, 4)[1]
        return np.array(metrics["policy/cc/cooperation"])

    assert (np.diff(chances(), prepend=0.5) != 0).tolist() == [True, True, False, False]
    assert chances(weight=0.5)[0] - 0.5 == pytest.approx((chances()[0] - 0.5) / 2, rel=1e-2)
    assert (chances(weight=0.0) == 0.5).all()


def test_joint_and_separate_descent_agree_and_the_actors_loss_leaves_the_critic_alone():
    plain = {"learner.optimizer": "sgd", "learner.shaper.weight": 0.7, "learner.learning_rate": 0.1}
    pipeline, joint, _ = train(ipd(**plain), 2)
    apart = train(ipd(**plain, **{"learner.shaping_learning_rate": 0.1, "run.devices": 2}), 2)[1]
    chex.assert_trees_all_close(joint.agent.variables, apart.agent.variables, atol=1e-5)
    first = pipeline.init(jax.random.key(0))
    still = with_learner(pipeline, critic_learning_rate=0.0).train(first, 2)[0]
    chex.assert_trees_all_equal(*(s.agent.variables.params["critic"] for s in (first, still)))


def test_the_target_trails_and_a_reset_restores_it_with_the_optimisers():
    pipeline = ladle.build(ipd(**{"learner.reset_every": 2}))
    states = [pipeline.init(jax.random.key(0))]
    for _ in range(3):
        states.append(pipeline.train(states[-1], 1)[0])
    first, second, third, fourth = (state.agent for state in states)
    blend = jax.tree.map(
        lambda a, b: 0.9 * a + 0.1 * b, second.learner.progress.target, third.variables.params
    )
    chex.assert_trees_all_close(third.learner.progress.target, blend, atol=1e-6)
    assert second.learner.progress.actor[0].count == 1
    chex.assert_trees_all_equal(
        (fourth.variables, fourth.learner), (first.variables, first.learner)
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1 + 0.5 * 3, 2 + 0.5 * 7]),
        ({"critic_target": "argmax"}, [1 + 0.5 * 4, 2 + 0.5 * 9]),
        ({"bootstrap_timeouts": False}, [1 + 0.5 * 3, 2]),
    ],
)
def test_critic_targets_match_worked_values(settings, expected):
    extras = {
        "q": jnp.array([[[0.0, 0]], [[4, 3]], [[5, 9]]]),
        "value": jnp.array([[0.0], [0], [7]]),
    }
    steps = ladle.Trajectory(
        **dict.fromkeys(("obs", "next_obs", "log_prob", "time", "extras")),
        action=jnp.array([[0], [1]]),
        reward=jnp.array([[1.0], [2]]),
        terminated=jnp.array([[False], [False]]),
        truncated=jnp.array([[False], [True]]),
    )
    learner = PolicyGradient(discount=0.5, **settings)
    found = learner.critic_targets(ladle.Decision(distribution=None, extras=extras), steps)
    assert found.ravel().tolist() == expected


def test_the_pool_keeps_each_copy_once_and_draws_from_the_newest_and_the_live():
    spec = ladle.Spec(**dict.fromkeys(("env", "rollout", "devices", "obs", "level", "picture")))
    pool = Pool(capacity=3, every=2, per_batch=64, live_share=0.25, spec=spec)

    def everyone(iteration):
        variables = ladle.Variables(params=jnp.float32(iteration + 1))
        return {"agent": ladle.Contestant(policy=None, variables=variables)}

    state, seen = pool.init(everyone(0)), []
    for iteration in range(8):
        state, drawn = jax.jit(Pool.draw)(
            pool, state, jax.random.key(iteration), everyone(iteration), iteration
        )
        assert (drawn.variables.params[:16] == iteration + 1).all()
        seen.append(set(drawn.variables.params[16:].tolist()))
    assert seen[1::2] == [{1}, {1, 3}, {1, 3, 5}, {3, 5, 7}]


@pytest.mark.slow
def test_a_recurrent_agent_unrolls_as_it_stepped_and_pooled_opponents_split_over_devices():
    def run(devices):
        sizes = {f"policy.{part}.size": 4 for part in ("actor", "critic")}
        settings = (
            SMALL
            | sizes
            | {"run.devices": devices, "opponents": {"every": 1, "capacity": 4, "per_batch": 1}}
        )
        return train(ladle.load_recipe("shaping/coin_loqa", settings), 3)

    (pipeline, state, one), (_, _, two) = run(1), run(2)
    for name in ("learner/grad_norm", "learner/critic_loss", "train/opponent_reward_per_step"):
        np.testing.assert_allclose(two[name], one[name], rtol=1e-3)

    @jax.jit
    def both_ways(agent, variables, key):
        player = agent.player(variables, ladle.Contestant(policy=agent.policy, variables=variables))
        levels, draws = agent.spec.sample_levels(key), Draws.of(player, key, 16)
        steps = play_once(agent.spec.devices, player, levels, draws)[0].trajectory
        again = agent.policy.unroll(variables, steps)
        return (steps.log_prob, steps.extras["q"]), (
            again.distribution.log_prob(steps.action),
            again.extras["q"],
        )

    found = both_ways(pipeline.parts.agent, state.agent.variables, jax.random.key(1))
    chex.assert_trees_all_close(*found, atol=1e-5)


def test_two_agents_start_apart_and_each_learns_from_its_own_seat():
    """Defecting pays 1 in the second seat and costs 1 in the first."""

    @ladle.component
    class Lopsided(MatrixGame):
        def step(self, state, key, action):
            state, outcome = super().step(state, key, action)
            return state, ladle.replace(outcome, reward=action * jnp.array([-1.0, 1.0]))

    recipe = ipd(**{"learner.shaper": "none", "learner.learning_rate": 0.1})
    ppo = ladle.AgentSlots(
        policy=ActorCritic(),
        learner=PPO(shaper=Alignment(weighting="mean", weight=0.1), learning_rate=0.01),
    )
    agents = {
        "one": ladle.AgentSlots(),
        "two": ladle.AgentSlots(opponents=Pool(capacity=2)),
        "three": ppo,
    }
    pipeline, _, metrics = train(
        ladle.replace(recipe, env=Lopsided(max_steps=6), agents=agents), 60
    )
    one, two, three = (
        metrics[f"policy/{name}start/cooperation"][-1] for name in ("", "two/", "three/")
    )
    assert min(one, three) > 0.9
    assert two < 0.1
    critics = [
        v.params["critic"]["Dense_0"]["kernel"]
        for v in pipeline.init(jax.random.key(0)).variables[:2]
    ]
    assert (critics[0] != critics[1]).all()


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        (
            "control/cartpole_ppo",
            {"learner.shaper": "alignment"},
            "learner.shaper: .* has one player",
        ),
        ("control/cartpole_ppo", {"opponents": "live"}, "opponents: the environment has one seat"),
        ("control/pendulum_ppo", {"rollout.epsilon": 0.1}, "rollout.epsilon: needs discrete"),
        ("shaping/ipd_loqa", {"opponents": "tit_for_tat"}, "needs the opponent's value and q"),
        (
            "shaping/ipd_loqa",
            {"agents.a": {}, "agents.b": {"policy": "actor_critic", "learner": "ppo"}},
            "agents.a.learner.shaper: needs the opponent's q,",
        ),
        ("shaping/ipd_loqa", {"learner.shaper.n": 1}, "learner.shaper.n: is 1, .* no gradient"),
        ("shaping/ipd_loqa", {"learner.shaper.n": 51}, "longer than an episode"),
        ("shaping/ipd_loqa", {"policy": "actor_critic"}, 'learner: needs "q"'),
        (
            "shaping/ipd_loqa",
            {"opponents": {"name": "live", "agent": "x"}},
            'no agent is called "x"',
        ),
        ("shaping/ipd_loqa", {"rollout.mode": "replay"}, "rollout.mode: env needs one whole"),
        ("shaping/coin_loqa", {"opponents": "tit_for_tat"}, "no rule for reciprocating"),
        ("shaping/coin_loqa", {"opponents.per_batch": 7}, "7 must divide the 512"),
        ("shaping/coin_loqa", {"policy.actor": "table"}, "policy.actor: needs a game with few"),
        ("shaping/coin_loqa", {"env": {"height": 1, "width": 2}}, "needs three cells"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_before_compiling(recipe, overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe(recipe, overrides))


@pytest.mark.slow
def test_runs_are_evaluated_resumed_and_played_in_a_league(tmp_path, command, finished_run):
    """One run learns to defect, and the other, which has two agents, stays at even chances."""
    settings = SMALL | {"run.iterations": 60, "learner.shaper": "none", "eval.episodes": 64}
    pair = {"learner.learning_rate": 0, "agents.a": {}, "agents.b.opponents": "pool"}
    pair["eval.suites.mirror"] = {"name": "versus", "opponents": "tit_for_tat"}
    keen, idle = (
        ladle.run("shaping/ipd_loqa", settings | more, out=tmp_path / name, quiet=True)
        for name, more in {"keen": {"learner.learning_rate": 0.3}, "<b>idle": pair}.items()
    )
    assert keen.final["eval/cooperate/return"] == pytest.approx(0, abs=0.1)
    assert keen.final["eval/defect/reward_per_step"] == pytest.approx(-2, abs=0.02)
    assert keen.final["eval/self/start_cooperation"] == pytest.approx(
        keen.final["policy/start/cooperation"], 1e-4
    )
    assert keen.final["eval/self/cooperation"] < 0.02 < keen.final["train/cooperation"]
    assert idle.final["eval/b/reward_per_step"] == pytest.approx(-1.5, abs=0.2)
    assert idle.final["eval/mirror/reward_per_step"] == pytest.approx(-1.4, abs=0.2)
    assert "eval/defect/return" in idle.final
    assert idle.summary["env_steps"] == idle.summary["trained_steps"] == 2 * 60 * 16 * 6
    assert ladle.resume(idle.folder, {"run.iterations": 61}, quiet=True).summary["iterations"] == 61
    assert ladle.load_agent(idle.folder, "b").policy.spec.agent == "b"

    table = json.loads(command("league", keen.folder, idle.folder, "--json").stdout)
    found = [result["reward_per_step"] for row in table.values() for result in row.values()]
    assert found == pytest.approx([-2, -1, -2.5, -1.5], abs=0.2)
    page = tmp_path / "both.html"
    assert command("report", keen.folder, idle.folder, "--out", page).exit_code == 0
    assert f"{found[2]:.3f}" in page.read_text().partition("League")[2]
    assert "<b>idle" not in page.read_text()
    assert "other env settings" in command("league", keen.folder, finished_run.folder).stderr

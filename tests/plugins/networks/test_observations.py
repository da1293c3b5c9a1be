"""How policies read action masks and uint8 observations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle.core.trees import named_leaves
from ladle_plugins.networks.actor import Actor
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.encoders import MLP, Conv, Tokens
from ladle_plugins.ppo.learner import PPO
from ladle_plugins.sac.learner import SAC
from ladle_plugins.shaping.actor_q import ActorQ
from toys import Toy

KEY = jax.random.key(0)


@ladle.component
class MaskedEnv(Toy):
    """Two of four actions are legal. The reward is 1 for an illegal action."""

    dtype: str = "float32"
    multi_discrete: bool = False
    max_steps: int = 1

    @property
    def action_space(self):
        return ladle.MultiDiscrete((4,)) if self.multi_discrete else ladle.Discrete(4)

    def reset(self, key, level):
        mask = jax.random.permutation(key, jnp.array([1, 1, 0, 0], self.dtype))
        return mask, {"action_mask": mask[None] if self.multi_discrete else mask}

    def step(self, state, key, action):
        reward = (state[action.sum()] == 0).astype(jnp.float32)
        return state, ladle.Outcome(obs=self.reset(key, ())[1], reward=reward, terminated=True)


@ladle.component
class CornerEnv(Toy):
    """Rewards the index of the brighter corner of a noisy image, with values up to `maximum`."""

    dtype: str = "uint8"
    maximum: int = 255
    divisor: int = 1
    continuous: bool = False
    max_steps: int = 1

    @property
    def action_space(self):
        return ladle.Box(1) if self.continuous else ladle.Discrete(2)

    def reset(self, key, level):
        images = np.random.default_rng(0).integers(self.maximum // 2 + 1, size=(256, 8, 8, 3))
        images[0::2, :3, :3] = images[1::2, 5:, 5:] = self.maximum
        index = jax.random.key_data(key)[0] % 256
        return (index % 2).astype(int), jnp.asarray(images / self.divisor, self.dtype)[index]

    def step(self, state, key, action):
        reward = ((action[0] > 0 if self.continuous else action) == state).astype(jnp.float32)
        return state, ladle.Outcome(obs=self.reset(key, ())[1], reward=reward, terminated=True)


def create_trajectory(env):
    obs = jax.vmap(lambda key: env.reset(key, ())[1])(jax.random.split(KEY, 32))
    obs, zeros = jax.tree.map(lambda x: x[None], obs), jnp.zeros((1, 32))
    return ladle.Trajectory(
        obs=obs,
        next_obs=obs,
        action=jnp.zeros((1, 32, 1)),
        log_prob=zeros,
        reward=zeros,
        time=zeros.astype(int),
        terminated=zeros == 0,
        truncated=zeros != 0,
        extras={},
    )


def compute_decision(env, policy):
    """The observations and the policy's outputs, after one refresh of its statistics."""
    policy = ladle.build(ladle.Recipe(env=env, policy=policy)).parts.agent.policy

    @jax.jit
    def decide():
        steps = create_trajectory(env)
        variables = policy.refresh(policy.init(KEY), steps)
        first_obs = jax.tree.map(lambda x: x[0], steps.obs)
        memory = policy.begin(variables, first_obs)
        unrolled = policy.unroll(variables, ladle.replace(steps, memory=memory))
        return steps.obs, unrolled, policy.step(variables, memory, first_obs)[1]

    return decide()


@pytest.mark.parametrize(
    ("dtype", "multi_discrete"), [("float32", False), ("float32", True), ("uint8", True)]
)
def test_normalize_preserves_the_action_mask(dtype, multi_discrete):
    env = MaskedEnv(dtype=dtype, multi_discrete=multi_discrete)
    obs, *decisions = compute_decision(env, ActorCritic(normalize=True, head_sizes=()))
    for decision in decisions:
        logits = getattr(decision.distribution, "parts", decision.distribution).logits
        is_possible = np.ravel(jax.nn.softmax(logits) > 0)
        np.testing.assert_array_equal(is_possible, np.ravel(obs["action_mask"] > 0))


@pytest.mark.parametrize(
    ("encoder", "normalize", "maximum", "divisor"),
    [(Conv(channels=(2,)), True, 255, 1), (MLP(), False, 255, 255), (MLP(), False, 1, 1)],
    ids=["standardized", "pixels", "flags"],
)
def test_uint8_observations_give_the_outputs_of_their_floats(encoder, normalize, maximum, divisor):
    policy = ActorCritic(encoder=encoder, normalize=normalize, head_sizes=())
    float_env = CornerEnv(dtype="float32", maximum=maximum, divisor=divisor)
    actual, expected = (
        compute_decision(env, policy)[1].extras["value"]
        for env in (CornerEnv(maximum=maximum), float_env)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_actor_q_scales_uint8_observations():
    actual, expected = (
        compute_decision(env, ActorQ())[1].extras["value"]
        for env in (CornerEnv(), CornerEnv(dtype="float32", divisor=255))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_uint8_tokens_stay_indices():
    policy = ActorCritic(encoder=Tokens(num_tokens=8, width=2), normalize=True, head_sizes=())
    actual, expected = (
        compute_decision(CornerEnv(dtype=dtype, maximum=7), policy)[1].extras["value"]
        for dtype in ("uint8", "int32")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
def test_ppo_learns_from_uint8_images():
    recipe = ladle.Recipe(
        env=CornerEnv(),
        policy=ActorCritic(encoder=Conv(), normalize=True),
        learner=PPO(),
        rollout=ladle.Rollout(num_envs=16, num_steps=8),
        run=ladle.Run(devices=1),
    )
    assert train(recipe, 20)[2]["train/return"][-3:].mean() > 0.93


def create_sac_recipe(env):
    return ladle.Recipe(
        env=env,
        policy=Actor(encoder=MLP()),
        learner=SAC(critic_sizes=(), batch_size=8, capacity=32, start_steps=0, gradient_steps=1),
        rollout=ladle.Rollout(num_envs=32, num_steps=1),
        run=ladle.Run(devices=1),
    )


@pytest.mark.slow
def test_sac_reads_uint8_images_as_their_scaled_floats():
    def compute_metrics(env):
        agent = ladle.build(create_sac_recipe(env)).parts.agent

        @jax.jit
        def update():
            steps, variables = create_trajectory(env), agent.policy.init(KEY)
            state = agent.learner.remember(agent.learner.init(KEY, variables), steps)
            lesson = ladle.Lesson(trajectory=steps, progress=0.0)
            return agent.learner.update(state, KEY, agent.policy, variables, lesson)[2]

        return update()

    actual = compute_metrics(CornerEnv(continuous=True))
    expected = compute_metrics(CornerEnv(continuous=True, dtype="float32", divisor=255))
    chex.assert_trees_all_close(actual, expected, rtol=1e-3)


def migrate_from_format_1(component, state, is_new):
    """`state` after `migrate_arrays` restores the arrays whose paths satisfy `is_new`."""
    arrays = named_leaves({"agents": [state]})
    stored = {name: np.asarray(array) for name, array in arrays.items() if not is_new(name)}
    migrated = component.migrate_arrays(stored, 1)
    leaves = [migrated[name] for name in arrays]
    chex.assert_trees_all_equal_shapes_and_dtypes(leaves, list(arrays.values()))
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


@pytest.mark.parametrize("normalize", [True, False])
def test_a_released_policy_keeps_reading_raw_bytes(normalize):
    env, policy = CornerEnv(), ActorCritic(normalize=normalize, head_sizes=())
    policy = ladle.build(ladle.Recipe(env=env, policy=policy)).parts.agent.policy
    variables = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), jax.eval_shape(policy.init, KEY))
    state = {"variables": variables, "opponents": jax.tree.map(lambda x: x[None], variables)}
    variables = migrate_from_format_1(policy, state, lambda name: "/aux/" in name)["variables"]

    @jax.jit
    def compute_values(variables):
        steps = create_trajectory(env)
        return steps.obs, policy.unroll(policy.refresh(variables, steps), steps).extras["value"]

    obs, values = jax.device_get(compute_values(variables))
    np.testing.assert_allclose(values, obs.sum(axis=(2, 3, 4)) + 1)


def test_released_sac_networks_keep_reading_raw_bytes():
    pipeline = ladle.build(create_sac_recipe(CornerEnv(continuous=True)))
    shapes, agent = jax.eval_shape(pipeline.init, KEY).agent, pipeline.parts.agent
    state = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)
    state = migrate_from_format_1(agent.policy, state, lambda name: "/aux/" in name)
    state = migrate_from_format_1(agent.learner, state, lambda name: "/inputs/" in name)
    for (statistics,) in (state.variables.aux, state.learner.inputs):
        assert statistics.standardize(np.uint8(200)) == 200

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from ladle.kit import Devices

AIM = 'env = "aim"'

# JAX fixes its devices when it starts, so four need a process of their own.
SCRIPT = """
import jax, numpy as np, ladle
from jax.flatten_util import ravel_pytree

def sgd(rate):
    return {"optimizer": "sgd", "learning_rate": rate}

CASES = {
    "ppo": {"learner": sgd(1.0) | {"num_epochs": 1, "num_minibatches": 1, "max_grad_norm": "none"}},
    "sac": {
        "policy": {"name": "actor", "encoder": {"sizes": [4]}},
        "learner": sgd(0.1) | {
            "name": "sac", "gradient_steps": 1, "start_steps": 0, "capacity": 64,
            "batch_size": 16, "critic_sizes": [4],
        },
        "reward": {
            "name": "preference", "allow_early_endings": True, "fragment_length": 1,
            "num_queries": 7, "num_rounds": 1, "random_steps": 0, "first_epochs": 1,
            "history_steps": 64, "query": "uniform",
            "network": sgd(1.0) | {"sizes": [4], "batch_size": 8, "dropout": 0.2, "num_members": 2},
        },
    },
}

def learned(state):
    found = {"policy": state.agent.variables.params}
    if state.reward:
        found["critics"] = state.agent.learner.soft.critics.params
        found["reward"] = state.reward.labelled.fitted.params
    return {name: np.array(ravel_pytree(tree)[0]) for name, tree in found.items()}

def steps(case, devices):
    common = {"run.devices": devices, "rollout": {"num_envs": 8, "num_steps": 2}}
    pipeline = ladle.build(ladle.load_recipe(RECIPE, case | common))
    assert len(pipeline.parts.spec.devices) == devices
    state, count = pipeline.init(jax.random.key(0)), 2 if "reward" in case else 1
    program = jax.jit(lambda state: pipeline.train(state, count)[0]).lower(state)
    print(devices, program.as_text().count("stablehlo.all_reduce"))
    before, after = learned(state), learned(program.compile()(state))
    return {name: after[name] - before[name] for name in before}

for case in CASES.values():
    many, one = steps(case, 4), steps(case, 1)
    for name in one:
        assert np.abs(one[name]).max() > 1e-4, name
        np.testing.assert_allclose(many[name], one[name], atol=1e-3 * np.abs(one[name]).max())
"""


@pytest.mark.slow
def test_raw_gradients_on_four_devices_equal_those_on_one(toy_recipe):
    """One step of plain descent is the gradient: of PPO, of SAC, and of the preference model."""
    script = f"RECIPE = {str(toy_recipe(AIM))!r}\n{SCRIPT}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ppo, ppo_alone, sac, sac_alone = (int(line.split()[1]) for line in done.stdout.splitlines())
    assert ppo_alone == sac_alone == 0 < ppo < sac


def test_map_accepts_empty_inputs_and_constants():
    """Assigning to a full slice makes an empty constant."""
    devices = Devices(tuple(jax.devices()[:2]))

    def add_twice(shared, lanes):
        def step(matrices, _):
            return jax.vmap(jnp.eye(3).at[:3, :3].set)(matrices) + shared[0], None

        return jax.lax.scan(step, lanes[0], length=2)[0][None]

    def repeat(lanes, shared, count):
        return jax.lax.fori_loop(0, count, lambda _, x: devices.map(add_twice, shared, x), lanes)

    inputs = (jnp.ones((1, 4, 3, 3)), (1.0, jnp.zeros(0)), 2)
    assert (jax.jit(repeat, in_shardings=devices.replicated)(*inputs) == 5).all()

import json

import chex
import jax
import numpy as np
import pytest

import ladle
from helpers import saved_arrays, train, untimed
from ladle_plugins.language.models.weights import Weights
from tiny_models import OUTPUTS, PROMPTS, find, logits, save

SMALL = {"rollout.num_envs": 16, "run.devices": 1, "env.max_tokens": 5}


def toy(name="ppo", **overrides):
    return ladle.load_recipe(f"language/toy_{name}", SMALL | overrides)


def compiled(recipe, iterations):
    """One compilation for runs that differ in floats alone."""
    pipeline = ladle.build(recipe)
    return pipeline, jax.jit(lambda p: p.train(p.init(jax.random.key(0)), iterations)[1])


def with_floats(pipeline, slot, **changes):
    if slot == "reward":
        parts = ladle.replace(
            pipeline.parts, reward=ladle.replace(pipeline.parts.reward, **changes)
        )
    else:
        agent = pipeline.parts.agent
        agent = ladle.replace(agent, **{slot: ladle.replace(getattr(agent, slot), **changes)})
        parts = ladle.replace(pipeline.parts, agents=(agent,))
    return ladle.Pipeline(parts=parts)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("nlpo", {}), ("grpo", {}), ("grpo", {"learner": {"name": "rloo", "learning_rate": 1e-3}})],
    ids=["nlpo", "grpo", "rloo"],
)
@pytest.mark.slow
def test_the_toy_task_is_learned_and_not_at_a_rate_of_zero(name, overrides):
    pipeline, run = compiled(toy(name, **overrides, **{"rollout.num_envs": 64}), 400)
    learned = run(pipeline)["reward/task"]
    assert learned[0] < 0.25
    assert learned[-20:].mean() > 0.5
    assert (
        run(with_floats(pipeline, "learner", learning_rate=0.0))["reward/task"][-20:].mean() < 0.2
    )


@pytest.mark.slow
def test_the_controller_holds_kl_near_its_target_where_the_reward_would_pull_it_away():
    settings = {"rollout.num_envs": 64, "reward.target_per_token": 0.3, "reward.gain": 0.5}
    pipeline, run = compiled(toy(**settings), 150)
    held, free = run(pipeline), run(with_floats(pipeline, "reward", target_per_token=99.0))
    assert float(held["reward/kl"][-50:].mean()) == pytest.approx(0.3, abs=0.1)
    assert free["reward/kl"][-1] > 1
    assert free["reward/task"][-10:].mean() > 0.5
    assert held["train/distinct_1"][-10:].mean() > free["train/distinct_1"][-10:].mean()


@pytest.mark.parametrize(
    ("model", "policy"),
    [
        ("gpt2", {"temperature": 0.7, "top_k": 5, "min_tokens": 3, "critic": "separate"}),
        ("t5", {"top_p": 0.8, "mask": {"name": "nlpo", "min_allowed": 2}, "lora_rank": 2}),
    ],
)
def test_at_first_the_ratio_is_one_and_all_kl_is_due_to_the_mask(tiny, model, policy):
    settings = {"env.model": tiny[model], "policy": policy | {"pretrained": True}}
    one_step = {
        "learner.num_epochs": 1,
        "learner.num_minibatches": 1,
        "learner.learning_rate": 0.01,
    }
    _, _, metrics = train(toy(**settings, **one_step), 3)
    assert (metrics["learner/approx_kl"] < 1e-7).all()
    unmasked_kl = metrics["reward/kl"] - metrics["reward/mask_kl"]
    assert abs(unmasked_kl[0]) < 1e-5 < abs(unmasked_kl[2])
    assert metrics["train/value"][0] == 0 != metrics["train/value"][2]
    assert (metrics["train/length"] > policy.get("min_tokens", 0)).all()
    np.testing.assert_allclose(
        metrics["train/perplexity"], np.exp(-metrics["train/reference_log_prob"]), 1e-5
    )


@pytest.mark.slow
def test_nlpo_that_allows_everything_is_ppo_and_its_mask_moves_only_at_the_refresh():
    plain = train(toy(), 3)[1].agent.variables
    pipeline = ladle.build(toy("nlpo", **{"policy.mask.top_p": 1, "policy.mask.refresh_every": 3}))
    policy, states = pipeline.parts.agent.policy, [pipeline.init(jax.random.key(0))]
    for _ in range(3):
        states.append(pipeline.train(states[-1], 1)[0])
    chex.assert_trees_all_close(states[3].agent.variables.params, plain.params, atol=2e-4)

    @jax.jit
    def mask(policy, variables):
        env = policy.spec.env
        _, obs = jax.vmap(env.reset, (None, 0))(jax.random.key(0), env.table)
        return policy.step(variables, policy.begin(variables, obs), obs)[1].extras["allowed"]

    strict = ladle.replace(policy, mask=ladle.replace(policy.mask, top_p=0.5))
    masks = [mask(strict, state.agent.variables) for state in states]
    assert [(later == masks[0]).all() for later in masks[1:]] == [True, True, False]


@pytest.mark.slow
def test_microbatches_and_devices_give_the_same_gradient():
    whole = train(toy("grpo"), 2)[2]
    split = train(toy("grpo", **{"learner.num_microbatches": 2, "run.devices": 2}), 2)[2]
    for name in ("learner/grad_norm", "learner/kl_loss", "reward/task"):
        np.testing.assert_allclose(split[name], whole[name], rtol=1e-3, atol=1e-9)


PLUGIN = """
import pathlib
import ladle
from ladle_plugins.language.rewards import text_reward

@text_reward
def fragile(prompts, outputs, references):
    order = pathlib.Path(__file__).with_name("order").read_text()
    if order == "raise":
        raise KeyError("no such word")
    return [float(order) * len(output) for output in outputs]

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("text_reward", "fragile", fragile)
"""
MARKUP = "<script>alert(1)</script>"


@pytest.mark.slow
def test_a_run_survives_its_reward_and_resumes_reports_and_exports(tmp_path, write, command):
    model, order = save(tmp_path / "model", "gpt2"), write("0.1", "order")
    (model / "words.txt").write_text(
        " ".join(["<end>", "key", *(f"{MARKUP}{n}" for n in range(22))])
    )
    prompts = write("key\nkey key\n", "prompts.txt")
    settings = SMALL | {
        "plugins": [write(PLUGIN, "fragile.py")],
        "run": {"iterations": 2, "log_every": 1},
        "env": {"model": model, "prompts": prompts, "rewards": {"echo": "none", "f": "fragile"}},
        "policy": {"pretrained": True, "lora_rank": 2},
        "eval.suites.default.path": prompts,
    }
    result = ladle.run("language/toy_ppo", settings, out=tmp_path / "run", quiet=True)
    run, rows, saved = result.folder, result.metrics, saved_arrays(result.folder)
    assert rows[0]["env_steps"] == rows[0]["trained_steps"] == 16 * rows[0]["train/length"] < 80
    assert not [name for name in saved if "wte" in name]
    page = (run / "report.html").read_text()
    assert MARKUP not in page
    assert page.count("&lt;script&gt;") >= 2
    assert [len(side["default"]) for side in result.summary["samples"].values()] == [2, 2]

    for text, message in [
        ("raise", "failed with KeyError: 'no such word'"),
        ("nan", "returned nan"),
    ]:
        order.write_text(text)
        failed = command("resume", run, "--set", "run.iterations=3")
        assert failed.exit_code == 1
        assert "env.rewards.f: " in failed.stderr
        assert message in failed.stderr
        assert "iteration 2 is kept" in failed.stderr
        assert (saved_arrays(run), untimed(result.metrics)) == (saved, untimed(rows))

    assert command("export", run, tmp_path / "out").exit_code == 0
    assert "is in use" in command("export", run, tmp_path / "out").stderr
    agent, exported = ladle.load_agent(run), find(tmp_path / "out")
    tuned = agent.policy.network.weights(agent.variables.params["model"])
    ours, theirs, before = (
        logits(exported.architecture, weights, PROMPTS, OUTPUTS)
        for weights in (tuned, Weights(exported.tensors()), Weights(find(model).tensors()))
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-5)
    assert np.abs(ours - before).max() > 1e-3

    order.write_text("0.1")
    found = json.loads(
        command("eval", run, "--json", "--levels", write("key key key", "new.txt")).stdout
    )
    assert found["samples"][0]["prompt"] == "key key key"

    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"eos_token_id": 1}))
    assert ladle.load_agent(run).env.vocabulary.end_tokens == (0,)
    refused = command("resume", run, "--set", f"env.model={model}", "--set", "run.iterations=3")
    assert refused.exit_code == 2
    assert "env.model" in refused.stderr

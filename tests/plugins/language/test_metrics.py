"""Logged metrics against exact values, for a model whose tokens are independent of each other."""

import itertools
import json
import math

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ladle
from helpers import train
from ladle_plugins.language import statistics
from tiny_models import save

# Token 0 ends a text, and token 1 is the only word of the prompt.
REFERENCE = np.array([0.3, 0.35, 0.15, 0.1, 0.1])
TOP_3 = np.array([0.3, 0.35, 0.15]) / 0.8
MAX_TOKENS = 3


@pytest.fixture
def create_recipe(tmp_path, write):
    model = save(tmp_path / "model", "gpt2", vocab_size=5, n_layer=1)
    (model / "words.txt").write_text("<end> a b c d")
    tensors = safetensors.numpy.load_file(model / "model.safetensors")
    tensors["transformer.ln_f.weight"] *= 0
    tensors["transformer.ln_f.bias"] = np.eye(12, dtype="f4")[0]
    tensors["transformer.wte.weight"][:, 0] = np.log(REFERENCE)
    safetensors.numpy.save_file(tensors, model / "model.safetensors")
    prompts = write("a\na a a a\n", "prompts.txt")
    common = {
        "env": {"model": model, "prompts": prompts, "max_tokens": MAX_TOKENS},
        "eval.suites.default.path": prompts,
        "policy.pretrained": True,
        "learner.learning_rate": 0,
        "run.devices": 1,
    }
    return lambda name, overrides: ladle.load_recipe(f"language/toy_{name}", common | overrides)


def list_texts(probabilities):
    """Every possible text, with its probability."""
    for length in range(1, MAX_TOKENS + 1):
        for text in itertools.product(range(len(probabilities)), repeat=length):
            if 0 not in text[:-1] and (text[-1] == 0 or length == MAX_TOKENS):
                yield text, math.prod(probabilities[token] for token in text)


def compute_mean(function, probabilities=TOP_3):
    return sum(function(text) * probability for text, probability in list_texts(probabilities))


def compute_std(function):
    return (compute_mean(lambda text: function(text) ** 2) - compute_mean(function) ** 2) ** 0.5


def compute_echo(text):
    return text.count(1) / MAX_TOKENS


def test_ppo_metrics_match_exact_values_under_a_mask(create_recipe):
    overrides = {
        "rollout.num_envs": 8192,
        "policy.mask": {"name": "nlpo", "top_p": 0.0, "min_allowed": 3},
        "env.rewards.finished": "finished",
        "env.weights.finished": -0.5,
        "reward.coefficient": 2.0,
        "reward.target_per_token": 0.1,
    }
    metrics = train(create_recipe("ppo", overrides), 2)[2]

    def compute_task_reward(text):
        return compute_echo(text) - 0.5 * (text[-1] == 0)

    kl, length = -math.log(0.8), compute_mean(len)
    log_reference = TOP_3 @ np.log(REFERENCE[:3])
    expected = {
        "reward/kl": kl,
        "reward/kl_std": 0,
        "reward/mask_kl": kl,
        "reward/kl_per_sequence": kl * length,
        "reward/kl_reward": -2 * kl * length,
        "reward/kl_reward_std": 2 * kl * compute_std(len),
        "reward/task": compute_mean(compute_task_reward),
        "reward/task_std": compute_std(compute_task_reward),
        "learner/entropy": stats.entropy(TOP_3),
        "train/return": compute_mean(compute_task_reward),
        "train/echo_reward": compute_mean(compute_echo),
        "train/finished_reward": 1 - (1 - TOP_3[0]) ** MAX_TOKENS,
        "train/length": length,
        "train/length_std": compute_std(len),
        "train/kl": kl,
        "train/log_prob": -stats.entropy(TOP_3),
        "train/reference_log_prob": log_reference,
        "train/perplexity": math.exp(-log_reference),
        "train/distinct_1": compute_mean(lambda text: len(set(text)) / len(text)),
    }
    assert {name: float(metrics[name][0]) for name in expected} == pytest.approx(expected, abs=0.02)
    # The mask alone exceeds the target, which must not raise the coefficient.
    assert metrics["reward/coefficient"].tolist() == pytest.approx([2, 2 * 0.98])


def test_grpo_has_one_kl_term_which_estimates_the_kl_under_a_mask(create_recipe):
    overrides = {"rollout.num_envs": 64, "policy.top_k": 3, "reward.coefficient": 0.05}
    metrics = train(create_recipe("grpo", overrides), 1)[2]
    assert metrics["reward/kl_reward"] == metrics["reward/coefficient"] == 0
    for name in ("learner/kl_loss", "reward/kl"):
        assert float(metrics[name][0]) == pytest.approx(-math.log(0.8), abs=1e-5)


def create_steps(tokens, lengths, **fields):
    valid = np.arange(len(tokens))[:, None] < lengths
    unused = dict.fromkeys(("obs", "next_obs", "reward", "time", "terminated", "truncated"))
    defaults = {"log_prob": None, "extras": {}}
    return ladle.Trajectory(**(unused | defaults | fields), action=tokens, padding=~valid)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"reward": "kl", "reward.coefficient": 0.05}, 0),
        ({"reward.coefficient": 0.05, "learner.kl_weight": "none"}, 0.05),
        ({"reward.coefficient": 0.05, "learner.kl_weight": 0}, 0.05),
        ({"reward.coefficient": 0.05, "reward.with_kl_loss": True}, 0.05),
    ],
    ids=["loss", "reward", "zero_weight", "both"],
)
def test_kl_penalty_applies_beside_a_loss_term_only_on_request(create_recipe, overrides, expected):
    reward = ladle.build(create_recipe("grpo", overrides)).parts.reward
    zero = np.zeros((1, 1), "f4")
    extras = {"reference_log_prob": zero - 1, "log_mass": zero}
    steps = create_steps(zero, 1, log_prob=zero, env_reward=zero, extras=extras)
    assert reward.reward(reward.init(jax.random.key(0)), steps).item() == pytest.approx(-expected)
    assert [problem.warning for problem in reward.check()] == ([] if expected else [True])


summarize_texts = jax.jit(statistics.of_texts)


def summarize_means(tokens, lengths):
    metrics = summarize_texts(create_steps(tokens, lengths)).items()
    return {name: float(np.mean(x, where=np.array(mask))) for name, (x, mask) in metrics}


def test_diversity_does_not_depend_on_the_number_of_episodes():
    tokens, lengths = np.random.default_rng(0).integers(0, 3, (6, 4)), np.array([6, 3, 5, 6])
    repeated = summarize_means(tokens.repeat(16, axis=1), lengths.repeat(16))
    assert repeated == pytest.approx(summarize_means(tokens, lengths), abs=1e-6)


@given(st.integers(0, 2**31))
def test_diversity_matches_set_arithmetic_and_ignores_padding(seed):
    random = np.random.default_rng(seed)
    tokens, lengths = random.integers(0, 3, (6, 4)), np.array([6, *random.integers(1, 7, 3)])
    texts = [tokens[:length, index].tolist() for index, length in enumerate(lengths)]
    bigrams = [set(itertools.pairwise(text)) for text in texts]
    expected = {
        "distinct_1": [len(set(text)) / len(text) for text in texts],
        "distinct_2": [len(x) / (n - 1) for x, n in zip(bigrams, lengths, strict=True) if x],
        "overlap_2": [len(x & bigrams[n - 2]) / len(x) for n, x in enumerate(bigrams) if x],
    }
    actual = summarize_means(tokens, lengths)
    for name, values in expected.items():
        assert actual[name] == pytest.approx(np.mean(values), abs=1e-6)


@pytest.mark.slow
def test_export_reports_its_own_score_beside_the_masked_one(create_recipe, tmp_path, command):
    overrides = {
        "run.iterations": 1,
        "rollout.num_envs": 1024,
        "eval.episodes": 2048,
        "policy.mask": {"top_p": 0.0, "min_allowed": 1},
        "policy.top_k": 4,
    }
    run = ladle.run(create_recipe("nlpo", overrides), out=tmp_path / "run", quiet=True)
    result = command("export", run.folder, tmp_path / "export")
    assert "policy.mask" in result.stderr

    scores = json.loads((tmp_path / "export" / "evaluation.json").read_text())
    masked, exported = (scores[name]["default"]["return"] for name in ("with_mask", "exported"))
    assert f"{exported:.3f} as exported, {masked:.3f} with the mask" in result.stderr
    assert masked == pytest.approx(run.metrics[-1]["eval/default/return"])
    assert masked == pytest.approx(compute_mean(compute_echo, REFERENCE[:2] / 0.65), abs=0.02)
    # The last two tokens are equally likely, so top_k keeps both.
    assert exported == pytest.approx(compute_mean(compute_echo, REFERENCE), abs=0.02)
    assert json.loads((tmp_path / "export" / "generation_config.json").read_text()) == {
        "bos_token_id": 0,
        "eos_token_id": [0],
        "do_sample": True,
        "temperature": 1.0,
        "top_k": 4,
        "top_p": 1.0,
        "min_new_tokens": 0,
        "max_new_tokens": MAX_TOKENS,
    }

import json

import jax
import numpy as np
import pytest
from scipy import special

import ladle
from ladle_plugins.language.bleu import Bleu
from ladle_plugins.language.classifier import Classifier
from ladle_plugins.language.env import Text
from ladle_plugins.language.kl import KL
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.rewards import Outputs, echo, finished, text_reward
from tiny_models import add_tokenizer, find, logits, save

PROMPTS = """{"prompt": "apple bread", "reference": "cloud door east fire"}
{"prompt": "key", "reference": "key"}"""


@pytest.fixture
def grade(tiny, write):
    """Grades "cloud door east fire glass" and "key <end>", with junk after the end."""

    def grade(rewards, **settings):
        prompts = write(PROMPTS, "p.jsonl")
        env = Text(model=tiny["gpt2"], prompts=prompts, max_tokens=5, rewards=rewards, **settings)
        env = env.with_data()
        outputs = Outputs(
            prompt=env.table,
            tokens=np.array([[3, 4, 5, 6, 7], [11, 0, 11, 11, 2]]),
            length=np.array([5, 2]),
            ended=np.array([False, True]),
            vocabulary=env.vocabulary,
        )
        return jax.jit(Text.grade)(env, outputs)

    return grade


def test_terms_are_weighted_and_a_whole_text_is_paid_on_its_last_token(grade):
    found = grade({"e": echo(), "f": finished()}, weights={"f": -3.0}, success_at=-1.0)
    np.testing.assert_allclose(found.reward.T, [[0] * 5, [0.2, -3, 0, 0, 0]])
    assert found.info["f_reward"].tolist() == [0, 1]
    assert found.info["success"].tolist() == [True, False]


def test_a_python_function_gets_the_whole_batch_once_and_its_settings(grade):
    calls = []

    @text_reward
    def letters(prompts, outputs, references, scale=1.0):
        calls.append((prompts, outputs, references, scale))
        return [scale * len(output) for output in outputs]

    assert grade({"a": letters(scale=0.5)}).info["a_reward"].tolist() == [13.5, 2]
    texts = [" cloud door east fire glass", " key"]
    assert calls == [(["apple bread", "key"], texts, ["cloud door east fire", "key"], 0.5)]


def test_bleu_matches_a_worked_value(grade):
    precisions = 4 / 5 * 3 / 4 * 2 / 3 * 1 / 2
    np.testing.assert_allclose(grade({"b": Bleu()}).info["b_reward"], [precisions**0.25, 1], 1e-5)


@pytest.mark.parametrize(
    ("output", "reference", "settings", "expected"),
    [
        # n characters, of which the last is wrong, have the precisions (n - k) / (n - k + 1).
        ("我们明天早上一起去公园", "我们明天早上一起去公司", {}, (7 / 11) ** 0.25),
        ("ありがとうございます", "ありがとうございまし", {}, (6 / 10) ** 0.25),
        ("abcde", "abcdx", {"tokenize": "char"}, (1 / 5) ** 0.25),
        ("a b c d.", "a b c d!", {}, (1 / 5) ** 0.25),
    ],
    ids=["chinese", "japanese", "setting", "english"],
)
def test_bleu_tokenizes_by_script(tmp_path, write, output, reference, settings, expected):
    model = add_tokenizer(save(tmp_path / "model", "t5"), output)
    prompts = write(json.dumps({"prompt": "x", "reference": reference}), "p.jsonl")
    env = Text(model=model, prompts=prompts, rewards={"b": Bleu(**settings)}).with_data()
    outputs = Outputs(
        prompt=env.table,
        tokens=np.array([[2]]),
        length=np.array([1]),
        ended=np.array([False]),
        vocabulary=env.vocabulary,
        continues=False,
    )
    assert float(env.rewards["b"].score(outputs)[0]) == pytest.approx(expected, abs=1e-5)


def test_a_classifier_with_another_vocabulary_scores_the_decoded_text(grade, tmp_path):
    """It reads letters, so the first text is far longer than the width that most are given."""
    folder = save(tmp_path / "judge", "distilbert", vocab_size=55)
    (folder / "words.txt").unlink()
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    found = grade({"c": Classifier(model=folder, label="Negative").with_data()}).info["c_reward"]

    model = find(folder)
    for score, text in zip(
        found, ["apple bread cloud door east fire glass", "key key"], strict=True
    ):
        spelt = [pieces.index("##" * (n > 0) + x) for w in text.split() for n, x in enumerate(w)]
        alone = logits(model.architecture, Weights(model.tensors()), [[1, *spelt, 2]], [[0]])
        assert float(score) == pytest.approx(special.softmax(alone[0])[0], abs=1e-5)
    with pytest.raises(ValueError, match=r"about 65 tokens with its output, but .* reads 64"):
        Classifier(model=folder).with_data().admit("abc " * 20, "", 3)
    with pytest.raises(ladle.InputError, match='Did you mean "POSITIVE"'):
        Classifier(model=folder, label="positiv").with_data()


def test_the_penalty_falls_on_every_token_and_normalising_on_whole_scores_only():
    done, task = np.array([[0, 1], [1, 0]], bool), np.float32([[0, 1], [3, 0]])
    steps = ladle.Trajectory(
        **dict.fromkeys(("obs", "next_obs", "action", "reward", "time")),
        log_prob=np.float32([[-1, -2], [-3, 0]]),
        extras={
            "log_mass": np.float32([[-0.5, 0], [0, 0]]),
            "reference_log_prob": np.float32([[-2, -1], [-5, 0]]),
        },
        terminated=done,
        truncated=done & False,
        env_reward=task,
        padding=np.array([[0, 0], [0, 1]], bool),
    )
    kl, key = np.array([[1, -1], [2, 0]]), jax.random.key(0)
    for model, paid in [
        (KL(coefficient=0.1), task),
        (KL(coefficient=0.1, normalize=True), [[0, -1], [1, 0]]),
    ]:
        np.testing.assert_allclose(model.reward(model.init(key), steps), paid - 0.1 * kl, atol=1e-6)
    # Without the mask's part, the mean KL is 0.5 for a token and 0.75 for a text.
    for unit, factor in [("target_per_token", 0.98), ("target_per_sequence", 1 + 0.1 * 0.05 / 0.7)]:
        model = KL(coefficient=1, **{unit: 0.7})
        state, _ = model.update(model.init(key), key, steps, 0)
        assert float(state.coefficient) == pytest.approx(factor)

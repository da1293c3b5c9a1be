import json
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from hypothesis.extra import numpy as numpy_strategies

import ladle
from helpers import untimed

OVERRIDES = {
    "env": {"prompts": "prompts.jsonl", "max_tokens": 2},
    "rollout": {"num_envs": 4, "lanes_per_level": 2},
    "sampler.capacity": 4,
    "run": {"iterations": 4, "checkpoint_every": 2, "eval_every": 2},
    "eval.episodes": 1,
    "eval.suites.default.path": "prompts.jsonl",
}


@hypothesis.given(
    numpy_strategies.arrays(numpy_strategies.integer_dtypes(endianness="="), (3, 16)),
    strategies.binary(min_size=1),
)
def test_only_the_same_key_decrypts_an_array(array, key):
    from ladle.store.encryption import decrypt_array, encrypt_array

    ciphertext, nonce = encrypt_array(key, array)
    assert (ciphertext != array).mean() > 0.8
    np.testing.assert_array_equal(decrypt_array(key, ciphertext, nonce), array, strict=True)
    assert decrypt_array(key + b"x", ciphertext, nonce) is None


@pytest.mark.slow
def test_checkpoint_holds_no_prompt_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prompts = ["apple bread cloud", "door east fire", "glass hill iron"]
    rows = [json.dumps({"prompt": text, "reference": "secret answer"}) for text in prompts]
    Path("prompts.jsonl").write_text("\n".join(rows))
    expected = untimed(ladle.run("mixed/prompt_curriculum", OVERRIDES, out="a").metrics)
    first, last = sorted(Path("a/checkpoints").iterdir())
    token_ids = [np.arange(start, start + 2, dtype=np.int32).tobytes() for start in (4, 7)]
    for secret in [b"secret answer", *map(str.encode, prompts), *token_ids]:
        assert secret not in last.read_bytes()
    last.unlink()
    assert untimed(ladle.resume("a").metrics) == expected

    Path("prompts.jsonl").write_text("\n".join(reversed(rows)))
    with pytest.raises(ladle.InputError, match="is encrypted with other prompts"):
        start = {"start": {"path": first, "take": "state"}}
        ladle.run("mixed/prompt_curriculum", OVERRIDES | start, out="b")

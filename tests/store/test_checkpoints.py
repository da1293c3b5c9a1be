import chex
import jax
import numpy as np
import pytest

import ladle
from ladle.store import checkpoints

STATE = {
    "transposed": np.arange(6.0, dtype=np.float32).reshape(2, 3).T,
    "scalar": np.array(True),
    "empty": np.zeros((0, 2), np.int32),
    "keys": jax.random.split(jax.random.key(1)),
}


def test_any_state_comes_back_whole(tmp_path):
    checkpoints.save(tmp_path, 1, STATE, {"note": "é"}, keep=1)
    loaded = checkpoints.newest(tmp_path)
    chex.assert_trees_all_equal(loaded.restore(jax.eval_shape(lambda: STATE)), STATE)
    assert loaded.notes == {"note": "é"}
    with pytest.raises(ladle.InputError, match=r"scalar is bool\[\], not float32\[2\]"):
        loaded.restore({"scalar": np.zeros(2, np.float32)})


def test_a_failed_save_leaves_the_earlier_checkpoint_and_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    checkpoints.save(tmp_path, 1, STATE, {}, keep=1)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(tmp_path, 2, STATE, {}, keep=1)
    assert list(tmp_path.iterdir()) == [checkpoints.newest(tmp_path).path]


def test_a_later_format_is_refused_and_not_taken_for_damage(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "FORMAT_VERSION", 3)
        checkpoints.save(tmp_path, 1, STATE, {}, keep=1)
    with pytest.raises(ladle.InputError, match="format version 3"):
        checkpoints.newest(tmp_path)

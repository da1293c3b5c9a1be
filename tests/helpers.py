import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle.store import checkpoints


def untimed(rows):
    return [
        {k: v for k, v in row.items() if not k.endswith(("seconds", "per_second"))} for row in rows
    ]


def saved_arrays(folder):
    return {k: v.tobytes() for k, v in checkpoints.newest(folder / "checkpoints").arrays.items()}


def train(recipe, iterations, seed=0):
    pipeline = ladle.build(recipe)
    return pipeline, *pipeline.train(pipeline.init(jax.random.key(seed)), iterations)


def episodes(done, reward, **signals):
    """One lane's steps as a scorer sees them."""
    time = [0]
    for ended in done[:-1]:
        time.append(0 if ended else time[-1] + 1)

    def column(values, dtype=np.float32):
        return jnp.asarray(np.array(values, dtype))[:, None]

    trajectory = ladle.Trajectory(
        obs=(),
        next_obs=(),
        action=None,
        log_prob=None,
        reward=column(reward),
        time=column(time, np.int32),
        terminated=column(done, bool),
        truncated=column([False] * len(done), bool),
        extras={name: column(values) for name, values in signals.items()},
    )
    return ladle.Episodes.of(trajectory)

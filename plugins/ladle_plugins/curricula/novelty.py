"""A scorer that learns which states are familiar."""

import jax
import jax.numpy as jnp
import optax

import ladle
from ladle_plugins.curricula.scorers import Memoless
from ladle_plugins.networks.encoders import dense, flatten, layers
from ladle_plugins.networks.moments import Moments
from ladle_plugins.networks.scopes import apply, initialize


@ladle.record
class NoveltyState:
    target: ladle.Tree
    predictor: ladle.Tree
    optimizer: ladle.Tree
    moments: Moments


@ladle.component
class Novelty(Memoless):
    """The mean error of a network that learns to imitate a random one (Burda et al., 2019)."""

    sizes: tuple[int, ...] = ladle.setting(default=(64,), doc="Hidden layers of both.", minimum=1)
    width: int = ladle.setting(default=16, doc="Their outputs.", minimum=1)
    learning_rate: float = ladle.setting(default=1e-3, doc="Of one step an iteration.", minimum=0)

    def init(self, key: jax.Array) -> NoveltyState:
        rows = flatten(self.spec.obs.zeros(1))
        target, predictor = (initialize(k, self._embed, rows) for k in jax.random.split(key))
        return NoveltyState(
            target=target,
            predictor=predictor,
            optimizer=optax.adam(self.learning_rate).init(predictor),
            moments=Moments.blank(rows.shape[1:]),
        )

    def observe(
        self, state: NoveltyState, steps: ladle.Trajectory
    ) -> tuple[NoveltyState, dict[str, jax.Array]]:
        """Each state's error from before this iteration's step."""
        rows = jax.vmap(flatten)(steps.next_obs)
        moments = state.moments.including(rows, steps.valid)
        rows = jax.lax.collapse(moments.standardize(rows), 0, 2)
        target = apply(state.target, self._embed, rows)

        def loss(params: ladle.Tree) -> tuple[jax.Array, jax.Array]:
            errors = jnp.square(apply(params, self._embed, rows) - target).mean(axis=-1)
            return errors.mean(where=steps.valid.ravel()), errors.reshape(steps.time.shape)

        gradient, errors = jax.grad(loss, has_aux=True)(state.predictor)
        step, optimizer = optax.adam(self.learning_rate).update(gradient, state.optimizer)
        predictor = optax.apply_updates(state.predictor, step)
        state = ladle.replace(state, predictor=predictor, optimizer=optimizer, moments=moments)
        return state, {"novelty": errors}

    def score(self, memo: tuple[()], episodes: ladle.Episodes) -> ladle.Score:
        return ladle.Score(value=episodes.mean(episodes["novelty"]), valid=episodes.count > 0)

    def _embed(self, rows: jax.Array) -> jax.Array:
        return dense(layers(rows, self.sizes, "relu"), self.width, gain=1.0)

"""A policy for learners that bring their own critics."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle_plugins.networks.distributions import Gaussian, SquashedGaussian
from ladle_plugins.networks.encoders import MLP, Encoder, dense
from ladle_plugins.networks.moments import (
    migrate_byte_statistics,
    observation_moments,
    standardized,
    with_observations,
)
from ladle_plugins.networks.scopes import apply, initialize

MIN_LOG_STD, MAX_LOG_STD = -5, 2


@ladle.component
class Actor:
    """Continuous actions from a squashed Gaussian whose spread depends on the observation."""

    encoder: Encoder = ladle.slot(
        "encoder", default=MLP(sizes=(256, 256)), doc="All hidden layers."
    )
    spec: ladle.Spec = ladle.wired()

    provides: ClassVar = ("reparameterized",)

    def check(self) -> Iterator[ladle.Problem]:
        if not isinstance(self.spec.env.action_space, ladle.Box):
            yield ladle.Problem("", 'needs continuous actions. Use "actor_critic" with "ppo".')

    def init(self, key: jax.Array) -> ladle.Variables:
        params = initialize(key, self._decide, self.spec.obs.zeros(1))
        statistics = observation_moments(self.spec, normalize=False, encoder=self.encoder)
        return ladle.Variables(params=params, aux=statistics)

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        statistics = observation_moments(self.spec, normalize=False, encoder=self.encoder)
        bias = "params/Dense_0/bias"
        return migrate_byte_statistics(arrays, statistics, "aux", sibling=bias, sibling_rank=1)

    def refresh(self, variables: ladle.Variables, trajectory: ladle.Trajectory) -> ladle.Variables:
        statistics = with_observations(variables.aux, trajectory.obs, trajectory.valid)
        return ladle.replace(variables, aux=statistics)

    def begin(self, variables: ladle.Variables, obs: ladle.Tree) -> tuple[()]:
        return ()

    def step(
        self, variables: ladle.Variables, memory: tuple[()], obs: ladle.Tree
    ) -> tuple[tuple[()], ladle.Decision]:
        return memory, apply(variables.params, self._decide, standardized(variables.aux, obs))

    def unroll(self, variables: ladle.Variables, steps: ladle.Trajectory) -> ladle.Decision:
        return jax.vmap(self.step, (None, None, 0))(variables, (), steps.obs)[1]

    def _decide(self, obs: ladle.Tree) -> ladle.Decision:
        outputs = dense(self.encoder(obs), 2 * self.spec.env.action_space.size, gain=0.01)
        mean, spread = jnp.split(outputs, 2, axis=-1)
        # A soft bound, shifted so that the first policy has a standard deviation near 1.
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * jax.nn.sigmoid(spread + 0.9)
        base = Gaussian(mean=mean, log_std=log_std)
        return ladle.Decision(distribution=SquashedGaussian(base=base))

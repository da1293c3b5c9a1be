import jax
import jax.numpy as jnp

import ladle
from ladle import kit


@ladle.record
class Softmax:
    """A `Distribution` over discrete actions."""

    logits: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        return kit.invert(jax.nn.softmax(self.logits), noise)[0]

    def mode(self) -> jax.Array:
        return self.logits.argmax(axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return jnp.take_along_axis(jax.nn.log_softmax(self.logits), action[..., None], -1)[..., 0]

    def entropy(self) -> jax.Array:
        return -(jax.nn.softmax(self.logits) * jax.nn.log_softmax(self.logits)).sum(axis=-1)


@ladle.component
class Example:
    """One hidden layer on an observation that is a vector, with no memory."""

    width: int = ladle.setting(default=64, doc="Hidden units.", minimum=1)
    spec: ladle.Spec = ladle.wired()

    def init(self, key: jax.Array) -> ladle.Variables:
        (size,), num_actions = self.spec.obs.tree().shape, self.spec.env.action_space.num_actions
        hidden = jax.random.normal(key, (size, self.width)) / size**0.5
        output = jnp.zeros((self.width, num_actions + 1))
        return ladle.Variables(params=(hidden, jnp.zeros(self.width), output))

    def begin(self, variables: ladle.Variables, obs: jax.Array) -> tuple[()]:
        return ()

    def step(
        self, variables: ladle.Variables, memory: tuple[()], obs: jax.Array
    ) -> tuple[tuple[()], ladle.Decision]:
        hidden, bias, output = variables.params
        y = jnp.tanh(obs @ hidden + bias) @ output
        return (), ladle.Decision(
            distribution=Softmax(logits=y[..., 1:]), extras={"value": y[..., 0]}
        )

    def unroll(self, variables: ladle.Variables, steps: ladle.Trajectory) -> ladle.Decision:
        return self.step(variables, (), steps.obs)[1]

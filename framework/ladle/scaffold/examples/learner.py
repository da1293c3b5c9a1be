import jax
import jax.numpy as jnp
import optax

import ladle


@ladle.component
class Example:
    """REINFORCE: one step on each batch of whole episodes, with their mean return as baseline."""

    learning_rate: float = ladle.setting(default=3e-3, doc="Adam's.", minimum=0)

    whole_episodes = True
    provides = ("advantage",)

    def init(self, key: jax.Array, variables: ladle.Variables) -> ladle.Tree:
        return optax.adam(self.learning_rate).init(variables.params)

    def annotate(self, steps: ladle.Trajectory) -> dict[str, jax.Array]:
        returns = steps.reward.sum(axis=0)
        return {"advantage": jnp.broadcast_to(returns - returns.mean(), steps.reward.shape)}

    def update(
        self,
        state: ladle.Tree,
        key: jax.Array,
        policy: ladle.Policy,
        variables: ladle.Variables,
        lesson: ladle.Lesson,
    ) -> tuple[ladle.Tree, ladle.Variables, ladle.Metrics]:
        steps = lesson.trajectory

        def loss(params: ladle.Tree) -> jax.Array:
            decision = policy.unroll(ladle.replace(variables, params=params), steps)
            gain = decision.distribution.log_prob(steps.action) * steps.extras["advantage"]
            return -gain.mean(where=steps.valid)

        value, gradient = jax.value_and_grad(loss)(variables.params)
        change, state = optax.adam(self.learning_rate).update(gradient, state)
        params = optax.apply_updates(variables.params, change)
        return state, ladle.replace(variables, params=params), {"loss": value}

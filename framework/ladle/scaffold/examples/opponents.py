from collections.abc import Mapping

import jax

import ladle
from ladle import kit


@ladle.component
class Example:
    """A copy of the agent that is brought up to date only now and then."""

    every: int = ladle.setting(default=20, doc="Iterations between copies.", minimum=1)
    spec: ladle.Spec = ladle.wired()

    def init(self, everyone: Mapping[str, ladle.Contestant]) -> ladle.Variables:
        return everyone[self.spec.agent].variables

    def draw(
        self,
        state: ladle.Variables,
        key: jax.Array,
        everyone: Mapping[str, ladle.Contestant],
        iteration: jax.Array,
    ) -> tuple[ladle.Variables, ladle.Contestant]:
        live = everyone[self.spec.agent]
        state = kit.select(iteration % self.every == 0, live.variables, state)
        return state, ladle.replace(live, variables=state)

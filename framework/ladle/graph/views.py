"""A trajectory with parts left out."""

from ladle.core.records import Trajectory
from ladle.core.trees import replace, take


def blind(steps: Trajectory) -> Trajectory:
    """Without the ground truth."""
    opponent = steps.opponent and blind(steps.opponent)
    return replace(steps, env_reward=None, info={}, state=None, opponent=opponent)


def slice_steps(steps: Trajectory, step_count: int) -> Trajectory:
    """The first `step_count` steps of a trajectory that has no opponent."""
    if step_count >= len(steps.time):
        return steps
    return replace(take(replace(steps, memory=()), slice(step_count)), memory=steps.memory)


def slim(steps: Trajectory) -> Trajectory:
    """Without the bulk: observations, states, memory and extras that are arrays."""
    extras = {name: x for name, x in steps.extras.items() if x.ndim == 2}
    opponent = steps.opponent and slim(steps.opponent)
    return replace(
        steps, obs=(), next_obs=(), state=None, memory=(), extras=extras, opponent=opponent
    )

"""What is true of single gymnax environments, and cannot be read off their interface."""

from collections.abc import Callable
from typing import Any

FIXED_LENGTH = frozenset(
    {
        "BernoulliBandit-misc",
        "Catch-bsuite",
        "DeepSea-bsuite",
        "DiscountingChain-bsuite",
        "Freeway-MinAtar",
        "GaussianBandit-misc",
        "MNISTBandit-bsuite",
        "MemoryChain-bsuite",
        "Pendulum-v1",
        "PointRobot-misc",
        "Reacher-misc",
        "SimpleBandit-bsuite",
        "Swimmer-misc",
        "UmbrellaChain-bsuite",
    }
)
"""The agent cannot change the length of their episodes."""

FINITE_HORIZON = frozenset(
    {
        "BernoulliBandit-misc",
        "DiscountingChain-bsuite",
        "GaussianBandit-misc",
        "MetaMaze-misc",
        "PointRobot-misc",
    }
)
"""The horizon is part of the task and the agent observes the time, so the last step terminates."""

LENGTH: dict[str, Callable[[Any], int]] = {
    "Catch-bsuite": lambda env: env.rows - 1,
    "MemoryChain-bsuite": lambda env: env.default_params.memory_length + 1,
    "SimpleBandit-bsuite": lambda env: 1,
    "UmbrellaChain-bsuite": lambda env: env.default_params.chain_length,
}
"""Under their default parameters they end on this step, far short of their time limits."""

IDLE = {"Acrobot-v1": 1, "Catch-bsuite": 1, "MountainCar-v0": 1, "Pong-misc": 0}

SHOWS_REWARD = frozenset(
    {"BernoulliBandit-misc", "GaussianBandit-misc", "MetaMaze-misc", "PointRobot-misc"}
)

UNUSED = {
    "Acrobot-v1": ("link_length_2",),
    "Asterix-MinAtar": ("shot_cool_down",),
    "Seaquest-MinAtar": ("ramp_interval", "enemy_move_interval"),
}
"""Parameters that the dynamics never read."""

DERIVED: dict[str, dict[str, Callable[[Any], Any]]] = {
    "CartPole-v1": {
        "total_mass": lambda params: params.masscart + params.masspole,
        "polemass_length": lambda params: params.masspole * params.length,
    }
}
"""Parameters that follow from others, although gymnax stores them apart."""

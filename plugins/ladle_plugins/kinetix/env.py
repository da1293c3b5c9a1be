"""The adapter. It bypasses Kinetix's own resets and time limit, which the core keeps."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit, setting
from ladle_plugins.kinetix import files
from ladle_plugins.kinetix.world import Size, check_installation, engine, world
from ladle_plugins.wrappers.precision import disable_x64


@ladle.component
class Kinetix:
    """Make the green shape touch the blue one, and not the red (Matthews et al., 2025)."""

    size: Size = setting(default="s", doc="How many shapes, joints and thrusters a level can have.")
    observation: Literal["flat", "entity", "pixels"] = setting(
        default="flat", doc='entity needs the encoder "entities", and pixels suit "conv".'
    )
    actions: Literal["discrete", "multi_discrete", "continuous"] = setting(
        default="multi_discrete", doc="How the four motor and two thruster bindings are worked."
    )
    dense_reward_scale: float = setting(
        default=0.2, doc="Pays for green's nearing blue.", minimum=0
    )
    max_steps: int = setting(default=256, doc="The time limit.", minimum=1, maximum=100_000)
    levels: tuple[Path | str, ...] = setting(
        default=(), doc="Packaged names, JSON files or folders of them, instead of a generator."
    )
    generator: Literal["random", "empty"] = setting(
        default="random", doc="empty gives only the two shapes and a thruster, for ACCEL to grow."
    )
    filter_steps: int = setting(
        default=64,
        doc="Generate twice the levels, and prefer those not solved by so many idle steps.",
        minimum=0,
    )
    listed: ladle.Tree = ladle.loaded()

    level_suffix: ClassVar = ".json"
    generated_suite: ClassVar = "sampled_at_size"
    step_cost: ClassVar = 1e6

    @property
    def action_space(self) -> ladle.Space:
        static = world(self.size).static
        motors, thrusters = static.num_motor_bindings, static.num_thruster_bindings
        if self.actions == "multi_discrete":
            return ladle.MultiDiscrete((3,) * motors + (2,) * thrusters)
        if self.actions == "discrete":
            return ladle.Discrete(2 * motors + 1 + thrusters)
        return ladle.Box(motors + thrusters)

    @property
    def idle_action(self) -> jax.Array:
        return jnp.asarray(self._raw.action_type.noop_action())

    def check(self) -> Iterable[ladle.Problem]:
        return check_installation()

    def with_data(self) -> "Kinetix":
        return ladle.replace(self, listed=self.read(self.levels).levels if self.levels else None)

    def read(self, sources: Sequence[Path | str]) -> ladle.LevelSet:
        packaged, sets = world(self.size).packaged(), []
        known = {kit.canonical(name): file for name, file in packaged.items()}
        for source in sources:
            if not (
                path := source if isinstance(source, Path) else known.get(kit.canonical(source))
            ):
                message = f'"{source}" is no file and no packaged level.'
                raise ladle.InputError(
                    ladle.Problem("levels", f"{message} {kit.suggest(str(source), packaged)}")
                )
            sets.append(kit.read_levels(self, path))
        levels = jax.tree.map(lambda *parts: np.concatenate(parts), *(one.levels for one in sets))
        return ladle.LevelSet(
            names=tuple(name for one in sets for name in one.names), levels=levels
        )

    @disable_x64()
    def parse_level(self, text: str) -> ladle.Tree:
        return files.parse(text, world(self.size))

    def format_level(self, level: ladle.Tree) -> str:
        return json.dumps(world(self.size).as_document(level))

    @disable_x64()
    def sample_level(self, key: jax.Array) -> ladle.Tree:
        if self.levels:
            return kit.take(self.listed, jax.random.randint(key, (), 0, len(self.listed.gravity)))
        own = world(self.size)
        return own.generate(key) if self.generator == "random" else own.bare(key)

    def sample_levels(self, key: jax.Array, count: int, devices: kit.Devices) -> ladle.Tree:
        if self.levels or not self.filter_steps:
            return jax.vmap(self.sample_level)(jax.random.split(key, count))
        levels, solved = kit.take(
            devices.map(_try_idle, self, jax.random.split(key, (1, 2 * count))), 0
        )
        return kit.take(levels, jnp.argsort(solved)[:count])

    @disable_x64()
    def reset(self, key: jax.Array, level: ladle.Tree) -> tuple[ladle.Tree, ladle.Tree]:
        return level, self._features(self._raw.get_obs(level))

    @disable_x64()
    def step(
        self, state: ladle.Tree, key: jax.Array, action: jax.Array
    ) -> tuple[ladle.Tree, ladle.Outcome]:
        """Physics that blow up end the episode too."""
        scale = jnp.float32(self.dense_reward_scale)
        params = world(self.size).params.replace(dense_reward_scale=scale)
        obs, state, reward, done, info = self._raw.step_env(key, state, action, params)
        obs, info = self._features(obs), {"success": info["GoalR"]}
        return state, ladle.Outcome(obs=obs, reward=reward, terminated=done, info=info)

    def measure_levels(self, levels: ladle.Tree) -> ladle.Metrics:
        walls = world(self.size).static.num_static_fixated_polys
        return {
            "shapes": levels.polygon.active[:, walls:].sum(1) + levels.circle.active.sum(1),
            "joints": levels.joint.active.sum(1),
            "motors": (
                levels.joint.active & levels.joint.motor_on & ~levels.joint.is_fixed_joint
            ).sum(1),
            "thrusters": levels.thruster.active.sum(1),
        }

    @disable_x64()
    def render(self, state: ladle.Tree) -> np.ndarray:
        return np.asarray(world(self.size).paint(state)).swapaxes(0, 1)[::-1].astype(np.uint8)

    @property
    def _raw(self) -> Any:
        return engine(self.size, self.observation, self.actions)

    def _features(self, obs: Any) -> ladle.Tree:
        return jax.tree.map(jnp.nan_to_num, obs if self.observation == "flat" else vars(obs))


def _try_idle(env: Kinetix, keys: jax.Array) -> ladle.Tree:
    """New levels [1, B], and which of them an idle agent solves."""

    def one(key: jax.Array) -> ladle.Tree:
        def wait(state: ladle.Tree, _: None) -> ladle.Tree:
            state, outcome = env.step(state, key, env.idle_action)
            return state, (outcome.terminated, outcome.info["success"])

        level = env.sample_level(key)
        _, (over, success) = jax.lax.scan(wait, level, length=env.filter_steps)
        return level, success[over.argmax()]

    return kit.take(jax.vmap(one)(keys[0]), None)

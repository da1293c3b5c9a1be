"""The only place that imports Kinetix, which takes seconds, and that builds its engines."""

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import attrs
import jax

import ladle
from ladle import kit
from ladle_plugins.wrappers.precision import disable_x64

type Size = Literal["s", "m", "l"]
SIZES = ("s", "m", "l")
OBSERVATIONS = {"flat": "symbolic_flat", "entity": "symbolic_entity", "pixels": "pixels"}
INSTALL_PACKAGE = "pip install --no-deps kinetix-env==3.0.2"


def check_installation() -> list[ladle.Problem]:
    """If Kinetix is missing, the command that installs the `kinetix` extra and then Kinetix.

    The requirements in kinetix-env's metadata do not resolve, so the extra replaces them.
    """
    problems = kit.missing_extra("kinetix", "kinetix") or kit.missing_extra("jax2d", "kinetix")
    return [ladle.replace(x, message=f"{x.message} && {INSTALL_PACKAGE}") for x in problems]


def _built_once(method: Callable[[Any], Any]) -> Any:
    """Kinetix's factories fail under tracing, and what they hold must belong to no trace."""
    return functools.cached_property(disable_x64()(jax.ensure_compile_time_eval()(method)))


@attrs.frozen(slots=False)
class World:
    """Kinetix at one size."""

    size: Size

    @_built_once
    def api(self) -> Any:
        if problems := check_installation():
            raise ladle.InputError(*problems)
        return importlib.import_module("kinetix.environment")

    @_built_once
    def static(self) -> Any:
        return self.api.static_env_params_from_size(self.size)

    @_built_once
    def params(self) -> Any:
        """Its time limit is out of reach, as the core keeps the time."""
        return self.api.EnvParams(max_timesteps=2**31 - 1)

    @_built_once
    def empty(self) -> ladle.Tree:
        return jax.device_get(self.api.utils.create_empty_env(self.static))

    @_built_once
    def generate(self) -> Callable[[jax.Array], ladle.Tree]:
        return self.api.ued.ued.make_reset_fn_sample_kinetix_level(self.params, self.static)

    @_built_once
    def edit_settings(self) -> Any:
        return self.api.ued.ued_state.UEDParams()

    @_built_once
    def mutate(self) -> Callable[[jax.Array, ladle.Tree, int], ladle.Tree]:
        return self.api.make_mutate_env(self.static, self.params, self.edit_settings)

    @_built_once
    def paint(self) -> Callable[[ladle.Tree], jax.Array]:
        module = importlib.import_module("kinetix.render")
        return jax.jit(module.make_render_pixels(self.params, self.static.replace(downscale=2)))

    def bare(self, key: jax.Array) -> ladle.Tree:
        """The least that is a task: a green shape, a blue one, and a thruster."""
        edits, level = self.api.ued.mutators, self.api.utils.create_empty_env(self.static)
        steps = [edits.mutate_add_shape, edits.mutate_add_shape, edits.mutate_add_thruster]
        for edit, own_key in zip(steps, jax.random.split(key, 3), strict=True):
            level = edit(own_key, level, self.params, self.static, self.edit_settings)
        return level

    def collision_matrix(self, level: ladle.Tree) -> jax.Array:
        return self.api.utils.calculate_collision_matrix(self.static, level.joint)

    @disable_x64()
    def permute(self, key: jax.Array, level: ladle.Tree) -> ladle.Tree:
        return self.api.utils.permute_state(key, level, self.static)

    def as_document(self, level: ladle.Tree) -> dict[str, Any]:
        save = importlib.import_module("kinetix.util.saving").export_env_state_to_json
        return save(os.devnull, level, self.static, self.api.EnvParams())

    def packaged(self) -> dict[str, Path]:
        """The hand-made levels by name, such as `s/h0_weak_thrust`."""
        folder = Path(self.api.__file__).parents[1] / "levels"
        return {f"{f.parent.name}/{f.stem}": f for f in sorted(folder.glob("*/*.json"))}


@functools.cache
def world(size: Size) -> World:
    return World(size)


@functools.cache
@disable_x64()
def engine(size: Size, observation: str, actions: str) -> Any:
    own = world(size)
    # The solver pads each kind of contact to a batch. Where all fit in one, a batch with a single
    # spare place gives the very same physics sooner.
    static, pairs = own.static, own.static.num_polygons * own.static.num_circles
    static = static.replace(solver_batch_size=min(static.solver_batch_size, pairs + 1))
    with jax.ensure_compile_time_eval():
        return own.api.make_kinetix_env(
            own.api.ActionType.from_string(actions),
            own.api.ObservationType.from_string(OBSERVATIONS[observation]),
            None,
            own.params,
            static,
            auto_reset=False,
        )

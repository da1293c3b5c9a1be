"""Runs the training step in chunks of any length from one compilation."""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ladle import machine
from ladle.core.callbacks import failures_raised
from ladle.core.metrics import Tally
from ladle.core.records import Variables
from ladle.core.trees import Tree, num_bytes, put, replace, take
from ladle.graph import placement
from ladle.graph.building import Blueprint, located
from ladle.graph.pipeline import Pipeline
from ladle.graph.state import State
from ladle.graph.step import step

MAX_CHUNK = 128

# A sweep's workers often want the same program, which the second then finds compiled.
_COMPILING = threading.Lock()

Origin = State | Sequence[Variables] | None
"""What a run goes on from: a whole state, its agents' variables, or nothing."""


class Engine:
    """Trains one run, or under `vmap` several that differ only in their seeds and floats."""

    def __init__(self, blueprints: Sequence[Blueprint]) -> None:
        self.blueprints, self.run = blueprints, blueprints[0].recipe.run
        self.devices = blueprints[0].devices
        self.everywhere = self.devices.replicated
        self._advance: Callable[..., tuple[list[State], list[Tally]]] = _advance

    @cached_property
    def footprint(self) -> int:
        """The bytes that training takes on each device. Finding it compiles the step."""
        use = self._compiled.memory_analysis()
        return num_bytes((self._pipelines, self._shapes)) + (use.temp_size_in_bytes if use else 0)

    @cached_property
    def needs_recovery_point(self) -> bool:
        """Whether a callback can fail inside a chunk, and a copy of the states fits in memory."""
        if not self.run.jit or not self.calls_host:
            return False
        return self.footprint + num_bytes(self._shapes) <= placement.capacity(self.devices)

    @cached_property
    def calls_host(self) -> bool:
        return bool(re.search(r"@xla_\w*python_\w+_callback", self._lowered.as_text()))

    def start(self, origins: Sequence[Origin]) -> list[State]:
        """Compile, and return each run's first state, ready on the devices."""
        self.inputs = self.devices.place(self._pipelines)
        # XLA releases the interpreter and begins on one core, so the states are made meanwhile.
        pool = ThreadPoolExecutor(1)
        compiled = pool.submit(_compile, self._lowered) if self.run.jit else None
        pool.shutdown(wait=False)
        states = [self._first_state(index, origin) for index, origin in enumerate(origins)]
        if compiled:
            # Finding this out takes a moment, which the compilation hides.
            _ = self.calls_host
            self._advance = self._compiled = compiled.result()
            with located(self.blueprints[0].recipe):
                if self.footprint > placement.capacity(self.devices):
                    key, what = "rollout.num_envs", "an iteration"
                    raise placement.too_large(key, what, self.footprint, self.devices)
        machine.release_memory()
        return states

    def untrained(self, index: int) -> tuple[Variables, ...]:
        return self._initial(_init_variables, index)

    def advance(self, states: list[State], count: int) -> tuple[list[State], list[Tally]]:
        """Train for up to `MAX_CHUNK` iterations. The states that are passed in are used up."""
        with failures_raised():
            states, tallies = self._advance(*self.inputs, states, np.int32(count))
            return states, take(jax.device_get(tallies), slice(count))

    def _first_state(self, index: int, origin: Origin) -> State:
        if isinstance(origin, State):
            return self.devices.send(origin)
        return self._initial(_init, index, self.devices.place(origin))

    def _initial(self, function: Callable[..., Tree], index: int, *more: Tree) -> Tree:
        common, varied = self.inputs
        jitted = self.devices.jit(function, brief=True, out_shardings=self.everywhere)
        seed = np.uint32(self.blueprints[index].recipe.run.seed)
        return jitted(_with_own(common, take(jax.device_get(varied), index)), seed, *more)

    @cached_property
    def _pipelines(self) -> tuple[Pipeline, list[Tree]]:
        """The first run's pipeline, and for each leaf every run's value if they differ."""
        pipelines = [blueprint.pipeline for blueprint in self.blueprints]

        def varied(first: Tree, *rest: Tree) -> Tree:
            # Float settings always count as varied, so that every batch has the same program.
            if rest and type(first) is float:
                return np.array([first, *rest], np.float32)
            same = all(leaf is first or jnp.array_equal(leaf, first) for leaf in rest)
            return None if same else jnp.stack([first, *rest])

        return pipelines[0], list(map(varied, *map(jax.tree.leaves, pipelines)))

    @property
    def _shapes(self) -> list[State]:
        return [blueprint.state for blueprint in self.blueprints]

    @cached_property
    def _lowered(self) -> jax.stages.Lowered:
        jitted = self.devices.jit(
            _advance,
            in_shardings=self.everywhere,
            out_shardings=self.everywhere,
            donate_argnums=() if self.run.debug_nans else 2,
        )
        return jitted.lower(*self._pipelines, self._shapes, np.int32(0))

    @cached_property
    def _compiled(self) -> jax.stages.Compiled:
        return self._lowered.compile()


def _compile(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    with _COMPILING:
        return lowered.compile()


def _with_own(common: Pipeline, own: list[Tree]) -> Pipeline:
    leaves, structure = jax.tree.flatten(common)
    pairs = zip(leaves, own, strict=True)
    return jax.tree.unflatten(structure, [usual if x is None else x for usual, x in pairs])


def _init(pipeline: Pipeline, seed: ArrayLike, *variables: Sequence[Variables] | None) -> State:
    return pipeline.init(jax.random.key(seed), *(given for given in variables if given))


def _init_variables(pipeline: Pipeline, seed: ArrayLike) -> tuple[Variables, ...]:
    return _init(pipeline, seed).variables


def _advance(
    common: Pipeline, varied: list[Tree], states: list[State], count: ArrayLike
) -> tuple[list[State], list[Tally]]:
    def one_run(own: list[Tree], state: State) -> tuple[State, Tally]:
        # A count that all share keeps whatever is scheduled by it a true branch under vmap.
        return _chunk(_with_own(common, own), replace(state, iteration=states[0].iteration), count)

    if len(states) == 1:
        results = [one_run(varied, states[0])]
    else:
        stacked = jax.vmap(one_run)(varied, jax.tree.map(lambda *x: jnp.stack(x), *states))
        results = [take(stacked, index) for index in range(len(states))]
    return [state for state, _ in results], [tallies for _, tallies in results]


def _chunk(pipeline: Pipeline, state: State, count: ArrayLike) -> tuple[State, Tally]:
    """`Pipeline.train`'s scan with a traced length. Tallies from `count` on are zero."""
    traced_once = jax.jit(step)

    def body(index: jax.Array, carry: tuple[State, Tally]) -> tuple[State, Tally]:
        state, tally = traced_once(carry[0], pipeline.parts)
        return state, put(carry[1], index, tally)

    _, tally = traced_once.eval_shape(state, pipeline.parts)
    blank = jax.tree.map(lambda x: jnp.zeros((MAX_CHUNK, *x.shape), x.dtype), tally)
    return jax.lax.fori_loop(0, count, body, (state, blank))

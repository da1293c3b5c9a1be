"""Says where a recipe's time goes: in its launch, and among the kernels of an iteration.

Run it twice for a warm cache. Tracing adds to each kernel's time, so tiny ones are overstated.
It ends with the speed of a large matrix product, which gives the floor for arithmetic.
"""

import argparse
import collections
import contextlib
import gzip
import json
import re
import tempfile
import time
from pathlib import Path

import ladle
from ladle.recipe.documents import parse_value

KINDS = {
    "joining devices": r" all-(reduce|gather)\(",
    "matrix products": r" (dot|convolution)\(|ynn_fusion.*dot_general",
    "random numbers": r"threefry|_uniform",
    "copies": r" copy\(|^\S*(copy|transpose|dynamic-update-slice|concatenate)",
    "other kernels": "",
}
CONTROL = r" (while|conditional|call)\("
SIDE = 2048


def lap(what):
    global last
    print(f"{what}: {-last + (last := time.perf_counter()):.3f} s")


def kernel_shares(advance, program):
    lines = {line.split()[0].lstrip("%"): line for line in re.findall(r"%\S+ = .*", program)}
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            advance()
        trace = next(Path(folder).rglob("perfetto_trace.json.gz"))
        events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    spent = collections.Counter()
    for event in events:
        if (line := lines.get(event.get("name"))) and not re.search(CONTROL, line):
            spent[next(kind for kind in KINDS if re.search(KINDS[kind], line))] += event["dur"]
    return {kind: share / spent.total() for kind, share in spent.most_common()}


def peak_flops():
    matrix, times = jax.random.normal(jax.random.key(0), (SIDE, SIDE)), []
    for _ in range(5):
        began = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        times.append(time.perf_counter() - began)
    return 2 * SIDE**3 / min(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--iterations", type=int, default=2, help="to trace, after the first")
    parser.add_argument("--set", action="append", default=[], metavar="PATH=VALUE")
    options = parser.parse_args()
    given = {key: parse_value(text) for key, _, text in (x.partition("=") for x in options.set)}

    last = time.perf_counter()
    recipe = ladle.load_recipe(options.recipe, given)
    import jax

    from ladle.compilation_cache import use_compilation_cache
    from ladle.graph.building import draft
    from ladle.host.engine import Engine

    stack = contextlib.ExitStack()
    stack.enter_context(use_compilation_cache())
    lap("imports")
    engine = Engine([draft(recipe)])
    _ = engine._lowered
    lap("checking, tracing and lowering")
    states = engine.start([None])
    lap("compiling or loading, and the first state")
    states, _ = engine.advance(states, 1)
    lap("the first iteration")
    program = engine._compiled.as_text()
    shares = kernel_shares(lambda: engine.advance(states, options.iterations), program)
    print(*(f"{kind}: {share:.0%}" for kind, share in shares.items()), sep="\n")
    print(f"a large product: {peak_flops() / 1e9:.0f} GFLOP/s")

"""Times a recipe from Python: RECIPE OVERRIDES_AS_JSON, then `scan ITERATIONS` or `parts SECONDS`.

The last line of `marks` has the figures as JSON. `parts` also marks its first iteration.
"""

import json
import sys
import time
from pathlib import Path

import ladle

MAX_WARM_UP_SECONDS = 10


def mark(figures):
    with Path("marks").open("a") as marks:
        print(json.dumps(figures), file=marks)


def timed(function, *arguments):
    import jax

    began = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began, result


def scan(recipe, iterations):
    """The compiled scan, with the options of `ladle run`. Compiling is not timed."""
    import jax

    pipeline, iterations = ladle.build(recipe), int(iterations)
    devices = pipeline.parts.spec.devices
    pipeline, state = devices.place(pipeline), devices.send(pipeline.init(jax.random.key(0)))
    train = devices.jit(lambda p, s: p.train(s, iterations), donate_argnums=1)
    compiled = train.lower(pipeline, state).compile()
    return {"ms/scan": 1e3 * timed(compiled, pipeline, state)[0] / iterations}


def steady(advance, states, seconds):
    """The seconds of an iteration, once the agent has begun to learn, if it does so soon."""
    from ladle.core.metrics import UPDATES
    from ladle.host.engine import MAX_CHUNK

    waited, learning = 0, False
    while not learning and waited < MAX_WARM_UP_SECONDS:
        each, (states, [tally]) = timed(advance, states, 1)
        waited, learning = waited + each, tally.sums[0, 1, tally.names.index(UPDATES)] > 0
    count, spent, done = min(MAX_CHUNK, 1 + int(seconds / each / 4)), 0, 0
    while spent < seconds:
        more, (states, _) = timed(advance, states, count)
        spent, done = spent + more, done + count
    return spent / done, learning


def parts(recipe, seconds):
    """A run of two iterations, whose second evaluation and checkpoint are timed. More follow."""
    from ladle.host import engine, trainer

    figures, latest = {}, {}

    def watch(owner, name, label):
        def wrapper(*arguments):
            spent, result = timed(original, *arguments)
            if not figures:
                mark({})
            figures[label], latest[label] = spent, (arguments, result)
            return result

        original = getattr(owner, name)
        setattr(owner, name, wrapper)

    watch(engine.Engine, "advance", "advance")
    watch(trainer.Trainer, "_evaluate", "evaluation")
    watch(trainer.Trainer, "save", "checkpoint")
    watch(trainer, "write_report", "report")
    short = ladle.replace(recipe.run, iterations=2, steps=None, eval_every=1)
    steps = ladle.run(ladle.replace(recipe, run=short), out="run", quiet=True).summary["env_steps"]
    (used, *_), (states, _) = latest["advance"]
    each, learning = steady(used.advance, states, seconds)
    return figures | {"ms/step": 1e3 * each, "steps/s": steps / 2 / each, "learning": int(learning)}


name, overrides, task, amount = sys.argv[1:]
recipe = ladle.load_recipe(name, json.loads(overrides))
mark({"scan": scan, "parts": parts}[task](recipe, float(amount)))

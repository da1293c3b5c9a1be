"""Times recipes through the command line and through Python, at their own size and ten times it.

For each size it prints seconds from launch to the first iteration, with a cold and a warm cache;
milliseconds for an iteration, and steps a second; seconds for an evaluation, a checkpoint and the
report; and peak memory. A star marks a recipe that had not begun to learn when it was timed.
Then come the milliseconds under `ladle run`, with rows and checkpoints at their defaults, and in
the compiled scan alone, as medians of alternating rounds. An oracle stands in for a human teacher.
"""

import argparse
import json
import statistics
import sys
import tempfile

from timing import time_ladle, time_peer

import ladle
from ladle.recipe.documents import parse_value
from ladle.recipe.loading import shipped_recipes
from ladle.recipe.writing import as_data, flattened

TENFOLD = {
    "own": (),
    "envs": ("rollout.num_envs",),
    "steps": ("rollout.num_steps", "env.max_tokens"),
    "buffer": (
        "sampler.capacity",
        "learner.capacity",
        "opponents.capacity",
        "reward.history_steps",
    ),
}
COLUMNS = "cold warm ms/step steps/s evaluation checkpoint report GB ms/run ms/scan"
DEFAULTS = ladle.Run()


def enlarged(recipe, given, size):
    """The overrides for a size, or None if the recipe has nothing of the kind."""
    given = {"sweep": "none"} | given
    loaded = ladle.load_recipe(recipe, given)
    settings, keys = flattened(as_data(loaded)), TENFOLD[size]
    if size == "steps" and getattr(loaded.env, "num_seats", 1) > 1:
        keys = ("env.max_steps",)
    changes = {key: 10 * settings[key] for key in keys if key in settings}
    # Replays begin at once, so that the timed iterations are typical.
    early = {"sampler.minimum_fill": 0.0} if "sampler.minimum_fill" in settings else {}
    simulated = {"reward.teacher": "oracle"} if "human" in settings.values() else {}
    return early | simulated | given | changes if changes or not keys else None


def measure(recipe, overrides, options, cache):
    def python(*task):
        arguments = [recipe, json.dumps(overrides), *task]
        run = time_peer(sys.executable, "drive_ladle.py", arguments, {"XDG_CACHE_HOME": cache})
        return run, json.loads(run.lines[-1])

    def command(**run):
        settings = {key: json.dumps(value) for key, value in overrides.items()}
        return time_ladle(recipe, settings | {f"run.{k}": n for k, n in run.items()}, cache)

    run, figures = python("parts", options.seconds)
    figures |= {"cold": run.marks[0], "GB": run.peak_bytes / 1e9}
    if not options.rounds:
        return figures
    figures["warm"] = command(iterations=2, log_every=1).marks[0]

    # The last row waits for an evaluation, so the run goes one iteration beyond the timed ones.
    period = DEFAULTS.log_every
    length = period * max(3, round(4e3 * options.seconds / figures["ms/step"] / period)) + 1
    periods = {"log_every": period, "checkpoint_every": DEFAULTS.checkpoint_every}
    runs, scans = [], []
    for _ in range(options.rounds):
        run = command(iterations=length, eval_every=length, **periods)
        run.marks.pop()
        runs.append(1e3 / run.rate(period, 1))
        scans.append(python("scan", length)[1]["ms/scan"])
    return figures | {"ms/run": statistics.median(runs), "ms/scan": statistics.median(scans)}


def cell(figure):
    return (
        " " * 10 if figure is None else f"{figure:10,.0f}" if figure >= 1000 else f"{figure:10.3g}"
    )


def row(recipe, size, given, options):
    if (overrides := enlarged(recipe, given, size)) is None:
        return ["has no such setting"]
    with tempfile.TemporaryDirectory() as cache:
        figures = measure(recipe, overrides, options, cache)
    return [*(cell(figures.get(name)) for name in COLUMNS.split()), "*" * (1 - figures["learning"])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(shipped_recipes()))
    parser.add_argument("--sizes", nargs="+", choices=TENFOLD, default=list(TENFOLD))
    parser.add_argument("--seconds", type=float, default=2, help="to time; four times it in rounds")
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves out the command line")
    parser.add_argument("--set", action="append", default=[], metavar="PATH=VALUE")
    options = parser.parse_args()
    given = {key: parse_value(text) for key, _, text in (x.partition("=") for x in options.set)}

    print(f"{'':36}", *(f"{name:>10}" for name in COLUMNS.split()))
    for recipe in options.recipes:
        for size in options.sizes:
            try:
                cells = row(recipe, size, given, options)
            except (SystemExit, ladle.InputError) as error:
                cells = str(error).strip().splitlines()[-1:]
            print(f"{recipe:29} {size:6}", *cells, flush=True)

"""Trains each mixed recipe, and sets its held-out return beside the untrained agent's."""

import argparse
import math
import statistics
import tempfile

import ladle

SUITES = {
    "mixed/maze_plr_preferences": "default",
    "mixed/prompt_curriculum": "default",
    "mixed/language_preferences": "default",
    "mixed/coin_curriculum": "self",
}
CONTROLS = {
    "mixed/maze_plr_preferences": {"reward.teacher": "random"},
    "mixed/language_preferences": {"reward.task.teacher": "random"},
}


def with_error(values):
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values) / len(values) ** 0.5:.4f}"


def show(label, result, suite):
    key = f"eval/{suite}/return"
    (after, a), (before, b) = (
        (own[key], own[f"{key}_error"]) for own in (result.final, result.summary["untrained"])
    )
    seconds = result.final["seconds"]
    print(
        f"{label}: {after:.3f} ± {a:.3f}, untrained {before:.3f} ± {b:.3f}, "
        f"{(after - before) / math.hypot(a, b):.1f} standard errors, {seconds:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(SUITES))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for recipe in options.recipes:
        with tempfile.TemporaryDirectory() as out:
            seeds = {"sweep.run.seed": list(range(options.seeds))}
            for name, run in ladle.run(recipe, seeds, out=f"{out}/a", quiet=True).runs.items():
                show(f"{recipe} {name}", run, SUITES[recipe])
                for origin in ("replayed", "new") if "prompt" in recipe else ():
                    key = f"train/{origin}/score"
                    scores = [row[key] for row in run.metrics if key in row]
                    print(f"  p(1 − p) of {origin} prompts when played: {with_error(scores)}")
            if control := CONTROLS.get(recipe):
                flipped = ladle.run(recipe, seeds | control, out=f"{out}/b", quiet=True)
                for name, run in flipped.runs.items():
                    show(f"{recipe} {name}, with coin flips for labels", run, SUITES[recipe])

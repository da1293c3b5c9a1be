"""Installs the built wheel, and the repository through git, each in a clean environment.

Each then trains maze/quickstart outside the checkout, and installs, tests and trains a new plugin.
"""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def try_out(label, source, folder):
    venv.create(folder / "env", with_pip=True)
    pip, ladle, pytest = (folder / "env/bin" / name for name in ("pip", "ladle", "pytest"))
    run(pip, "install", source, cwd=folder)
    run(ladle, "run", "maze/quickstart", "--out", "demo", cwd=folder)
    run(ladle, "new-plugin", "spread", cwd=folder)
    run(pip, "install", "./spread", "pytest", cwd=folder)
    tested = run(pytest, "-q", cwd=folder / "spread").splitlines()[-1]
    (listed,) = (x for x in run(ladle, "list", cwd=folder).splitlines() if "spread" in x)
    run(ladle, "run", "maze/quickstart", "--set", "scorer=spread", "--out", "own", cwd=folder)
    demo, own = (json.loads((folder / n / "summary.json").read_text()) for n in ("demo", "own"))
    print(
        f"{label}: the demo solves {demo['final']['eval/default/solve_rate']}. The plugin: "
        f"{tested}; listed as {' '.join(listed.split())}; it scores {own['final']['score/spread']} "
        f"and solves {own['final']['eval/default/solve_rate']}.",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as wheels:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=wheels)
        sources = {"wheel": next(Path(wheels).glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}
        for label, source in sources.items():
            with tempfile.TemporaryDirectory() as folder:
                try_out(label, source, Path(folder))

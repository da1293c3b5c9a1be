"""Writing a new plugin's package."""

import importlib.util
import keyword
import re
from pathlib import Path

from ladle.errors import InputError, Problem, canonical, suggest
from ladle.registry import Registry
from ladle.store.folder import new_folder

EXAMPLES = Path(__file__).with_name("examples")
KINDS = ("scorer", "env", "sampler", "reward", "policy", "learner", "opponents", "levels", "sink")

PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{distribution}"
version = "0.1.0"
requires-python = ">=3.11"
# Install this beside ladle. Naming it here would let pip fetch whatever an index calls "ladle".
dependencies = []

[project.entry-points.ladle]
{name} = "{package}"

[tool.hatch.build.targets.wheel]
packages = ["src/{package}"]

[tool.pytest.ini_options]
pythonpath = ["src"]
"""

HOOK = """\
import ladle


@ladle.hookimpl
def ladle_components():
    # A target that is a string is imported only when a recipe names it.
    yield ladle.Entry("{kind}", "{name}", "{package}.{kind}:{symbol}")
"""

TEST = """\
import ladle.testing
from {package}.{kind} import {symbol}


def test_it_keeps_its_protocol():
    ladle.testing.check({symbol}())
"""

README = """\
# {distribution}

The {kind} `{name}` for ladle, in `src/{package}/{kind}.py`. Where ladle is installed, run:

```sh
{commands}
```
"""

COMMANDS = "pip install --editable . pytest\npytest\nladle run recipe.toml"


def example(kind: str) -> tuple[str, str]:
    """The source of a kind's example, and a recipe that uses it."""
    source, recipe = (EXAMPLES / f"{kind}.{suffix}" for suffix in ("py", "toml"))
    return source.read_text(encoding="utf-8"), recipe.read_text(encoding="utf-8")


def write_plugin(folder: Path, kind: str) -> None:
    """A package with one component, which is named after the folder."""
    name = folder.name.lower().replace("-", "_").removeprefix("ladle_")
    known = next(
        (k for k in KINDS if canonical(k).rstrip("s") == canonical(kind).rstrip("s")), None
    )
    if not known:
        raise InputError(Problem("--kind", f'there is no "{kind}". {suggest(kind, KINDS)}'))
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,62}[a-z0-9])?", name) or keyword.iskeyword(name):
        message = (
            "is no name. Use letters, digits, _ and -, begin with a letter, and avoid keywords."
        )
        raise InputError(Problem("", f'"{folder.name}" {message}'))
    kind, package = known, f"ladle_{name}"
    taken = [entry.name for entry, _ in Registry().of_kind(kind)] + ["none"]
    if canonical(name) in map(canonical, taken) or importlib.util.find_spec(package):
        raise InputError(
            Problem("", f'"{folder.name}" is taken by what is installed. Choose another.')
        )

    source, recipe = example(kind)
    symbol = name if "def example" in source else name.title().replace("_", "")
    # The component must not hide a name that its own code uses.
    if keyword.iskeyword(symbol) or re.search(rf"\b{symbol}\b", source):
        symbol = f"my_{symbol}" if symbol.islower() else f"My{symbol}"
    fields = {"name": name, "kind": kind, "package": package, "symbol": symbol}
    fields |= {"distribution": package.replace("_", "-"), "commands": COMMANDS}
    files = {
        "pyproject.toml": PYPROJECT.format(**fields),
        "README.md": README.format(**fields),
        "recipe.toml": recipe.replace("example", name),
        f"src/{package}/__init__.py": HOOK.format(**fields),
        f"src/{package}/{kind}.py": re.sub(r"\b[Ee]xample\b", symbol, source),
        f"tests/test_{package}.py": TEST.format(**fields),
    }
    with new_folder(folder) as partial:
        for path, text in files.items():
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            (partial / path).write_text(text, encoding="utf-8")

"""The pages of the manual that are made from the code. `make docs` writes them."""

import inspect
import json
import sys
from pathlib import Path

from ladle.cli.catalogue import TABLES, accepted, default_of, is_required, loadable
from ladle.cli.schema import recipe_schema
from ladle.core.protocols import PROTOCOLS
from ladle.registry import Registry
from ladle.scaffold import package
from ladle.settings import schema

REFERENCE = """\
# Reference

Every table and built-in component, made from the classes by `make docs`. `ladle describe KIND NAME`
prints the same for whatever is installed. A kind that fills no slot of a recipe nests in a
component's table.
"""

EXAMPLES = """\
# An example of each protocol

These are what `ladle new-plugin NAME --kind KIND` writes; `make docs` copies them here. To try one
without a package, save it beside its recipe. [Writing a plugin](plugins.md) has the rules.
For a `Start`, see [the built-in two](../plugins/ladle_plugins/tracking/starts.py).
"""

HOOK = """

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("{kind}", "example", {symbol})
"""


def pages() -> dict[str, str]:
    registry = Registry()
    return {
        "reference.md": _reference(registry),
        "examples.md": "\n".join([EXAMPLES, *map(_example, package.KINDS)]),
        "recipe.schema.json": json.dumps(recipe_schema(registry), ensure_ascii=False) + "\n",
    }


def _reference(registry: Registry) -> str:
    kinds = [*PROTOCOLS, *(kind for kind in registry.kinds if kind not in PROTOCOLS)]
    contents = ", ".join(f"[{kind}](#{kind})" for kind in ["tables", *kinds])
    blocks = [REFERENCE, contents + "\n", "## tables\n"]
    blocks += [_entry(f"[{name}]", cls, registry) for name, cls in TABLES.items()]
    for kind in kinds:
        blocks.append(f"## {kind}\n")
        blocks += [_entry(name, cls, registry) for name, cls in loadable(kind, registry).items()]
    return "\n".join(blocks)


def _entry(name: str, cls: type, registry: Registry) -> str:
    lines = [f"### `{name}`", "", inspect.cleandoc(cls.__doc__ or ""), ""]
    if fields := schema(cls):
        lines += ["| Setting | Default | Takes | Meaning |", "|---|---|---|---|"]
    for field in fields:
        default = (
            "required" if is_required(field) else f"`{json.dumps(default_of(field, registry))}`"
        )
        cells = [f"`{field.name}`", default, accepted(field), field.metadata.get("doc", "")]
        lines.append(f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |")
    return "\n".join(lines).rstrip() + "\n"


def _example(kind: str) -> str:
    source, recipe = package.example(kind)
    hook = HOOK.format(kind=kind, symbol="example" if "def example" in source else "Example")
    return (
        f"## {PROTOCOLS[kind].__name__}\n\n```python\n# my_{kind}.py\n{source}{hook}```\n\n"
        f'```toml\nplugins = ["my_{kind}.py"]\n{recipe}```\n'
    )


if __name__ == "__main__":
    for name, text in pages().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")

"""How faults reach the user."""

import difflib
import importlib.metadata
import importlib.util
import os
import re
import shlex
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs

MAX_FILE_BYTES = 1 << 20

# What a newcomer's usual mistakes raise, and the way out.
HINTS = {
    "TracerBoolConversionError": "Arrays and float settings are traced: use jnp.where, not `if`.",
    "TracerArrayConversionError": "Use jax.numpy on traced values, not NumPy.",
    "not a valid JAX type": "A class that holds arrays needs @ladle.record.",
    "__init__() takes 1 positional argument": "Records and components take keywords only.",
    "has no attribute 'replace'": "Use ladle.replace(record, field=...).",
}


@attrs.frozen
class Problem:
    """One fault in the user's input.

    A component gives `key` relative to its own table ("" for the whole of it), and the core
    completes it and adds `where`: the file and line that set it.
    """

    key: str
    message: str
    where: str = ""
    warning: bool = False

    def __str__(self) -> str:
        return ": ".join(part for part in (self.where, self.key, self.message) if part)


class InputError(ValueError):
    """The user's input is wrong. The command exits with status 2."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class RunError(RuntimeError):
    """A run with valid input could not go on. The command exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which was saved first. The command exits with 128 + `signal`."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


class Waiting(Exception):
    """The run has saved and needs something from a person. The command exits with status 3."""


class Breach(Exception):
    """A component returned what its protocol forbids. `blame` says which component."""


def dotted(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def canonical(name: str) -> str:
    """The form in which names are compared: `MaxMC`, `max-mc` and `max_mc` agree."""
    return re.sub(r"[-_\s]", "", name).casefold()


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    known = {canonical(choice): choice for choice in choices}
    if near := difflib.get_close_matches(canonical(word), known, n=1):
        return f'Did you mean "{known[near[0]]}"?'
    return f"Choose from: {', '.join(known.values())}." if known else "There are none."


def within(key: str, problems: Iterable[Problem]) -> list[Problem]:
    """A component's problems under its recipe path."""
    return [attrs.evolve(problem, key=dotted(key, problem.key)) for problem in problems]


def lacking(need: str, provided: Iterable[str]) -> str:
    return (
        f'needs "{need}", but the environment, policy and learner provide only '
        f"{', '.join(sorted(provided)) or 'actions'}. Change one of them, or this."
    )


def missing_extra(module: str, extra: str, distribution: str = "ladle") -> list[Problem]:
    """If a module is not installed, the command that installs the extra that brings it."""
    if importlib.util.find_spec(module):
        return []
    parts = (line.partition(";") for line in importlib.metadata.requires(distribution) or ())
    packages = [name.strip() for name, _, marker in parts if marker.strip(" \"'").endswith(extra)]
    command = shlex.join(["pip", "install", *packages])
    return [Problem("", f"needs {module}, from the {extra} extra. Run: {command}")]


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a user's UTF-8 file, with or without a byte-order mark."""
    try:
        if path.stat().st_size <= max_bytes:
            return path.read_text(encoding="utf-8-sig")
        message = f"is larger than the limit of {max_bytes:,} bytes. Is it the right file?"
    except OSError as error:
        message = f"cannot be read ({error.strerror}). Check the path."
    except UnicodeDecodeError:
        message = "is not UTF-8 text. Save it as UTF-8."
    raise InputError(Problem("", message, str(path)))


def explain(error: BaseException) -> str:
    """An exception in one line, with the deepest place in it that is not a library's."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = ("site-packages", str(Path(__file__).parent) + os.sep, "<")
    own = [f for f in frames if not any(mark in f.filename for mark in libraries)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    summary = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {summary}{place}"


@contextmanager
def blame(key: str) -> Iterator[None]:
    """Attribute whatever a component raises while it is traced to its recipe path."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Breach as error:
        raise InputError(Problem(key, str(error))) from error
    except FloatingPointError as error:
        raise RunError(f"{key}: {explain(error)}") from error
    except Exception as error:
        hints = [hint for sign, hint in HINTS.items() if sign in explain(error)]
        message = ". ".join([f"failed with {explain(error)}", *hints])
        raise InputError(Problem(key, message)) from error

"""Prompt files: text with a prompt on each line, or JSON Lines."""

import datetime
import difflib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import jax
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.language.chat import Message
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.vocabulary import Vocabulary

MAX_FILE_BYTES = 1 << 28
MAX_TABLE_BYTES = 1 << 31
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Read as text, each line of these formats would become a prompt, including any answer in it.
UNSUPPORTED_SUFFIXES = (
    *(".csv", ".tsv", ".psv", ".tab", ".xls", ".xlsx", ".ods", ".parquet", ".arrow"),
    *(".yaml", ".yml", ".toml", ".xml"),
)
COLUMN_NAME = re.compile(r"(\w+( \w+)?)?")
JSON_LINES_ADVICE = 'Save it as .jsonl, with a line such as {"prompt": "...", "reference": "..."}.'

# No UTF-8 text holds this byte.
FILLER = 0xFF


@ladle.record
class Prompt:
    """A level. The model reads `context` and is then fed `opener`.

    `text` and `reference` are padded UTF-8, for rewards and reports.
    """

    context: Context
    opener: jax.Array
    text: jax.Array
    reference: jax.Array


@attrs.frozen
class Row:
    """`text` is the prompt as a person reads it, and `tokens` as the model does."""

    line: int
    text: str
    tokens: list[int]
    reference: str


@attrs.frozen
class PromptReader:
    vocabulary: Vocabulary
    chat: bool
    max_tokens: int
    gates: Sequence[Callable[[str, str, int], None]]
    chat_date: datetime.date | None = None

    def read(self, path: Path) -> ladle.LevelSet:
        """Each prompt is named after its line. The faults of all the lines are raised together."""
        rows, faults, is_json = [], [], path.suffix.lower() in JSON_SUFFIXES
        for number, line in _read_lines(path, is_json).items():
            try:
                rows.append(
                    self._row(number, _parse(line.strip()) if is_json else {"prompt": line})
                )
            except ValueError as error:
                faults.append(ladle.Problem("", str(error), f"{path}, line {number}"))
        if faults:
            raise ladle.InputError(*faults)
        if not rows:
            raise ladle.InputError(ladle.Problem("", "holds no prompts. Add some.", str(path)))
        levels = self._table(rows, path)
        return ladle.LevelSet(names=tuple(f"line {row.line}" for row in rows), levels=levels)

    def _row(self, line: int, fields: dict[str, Any]) -> Row:
        prompt, reference = fields.get("prompt"), fields.get("reference")
        if not isinstance(reference, str | None):
            raise ValueError('its "reference" must be a string.')
        if "reference" not in fields and (
            near := difflib.get_close_matches("reference", fields, 1, 0.9)
        ):
            raise ValueError(f'has the key "{near[0]}". Did you mean "reference"?')
        reference = reference or ""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not prompt or not isinstance(messages, list) or not all(map(_is_message, messages)):
            raise ValueError('needs a "prompt": a string, or messages with "role" and "content".')
        if not self.chat and messages is prompt:
            raise ValueError("has messages, but no chat template is in use. Give a string.")
        text = "\n".join(message["content"] for message in messages)
        fed = self._render_chat(messages, fields) if self.chat else text
        (fed + reference).encode()  # JSON can spell half of a character, which UTF-8 cannot.
        # A chat template writes its own special tokens.
        tokens = self.vocabulary.encode(fed, add_special_tokens=not self.chat)
        self._expect_to_fit(len(tokens))
        for admit in self.gates:
            admit(text, reference, self.max_tokens)
        return Row(line, text, tokens, reference)

    def _render_chat(self, messages: list[Message], fields: dict[str, Any]) -> str:
        """A row may have the columns `tools` and `chat_template_kwargs`, as in TRL."""
        variables = fields.get(kit.canonical("chat_template_kwargs")) or {}
        if not isinstance(variables, dict):
            raise ValueError(f'its "chat_template_kwargs" is {variables!r}, expected an object.')
        if (tools := fields.get("tools")) is not None:
            if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
                raise ValueError(f'its "tools" is {tools!r}, expected a list of JSON schemas.')
            variables = variables | {"tools": tools}
        assert self.vocabulary.chat_template is not None
        return self.vocabulary.chat_template.render(messages, variables, self.chat_date)

    def _expect_to_fit(self, length: int) -> None:
        model = self.vocabulary.model.architecture
        room = model.max_positions - (self.max_tokens if model.start_token is None else 0)
        if length > room:
            raise ValueError(
                f"has {length:,} tokens, but the model's {model.max_positions:,} positions leave "
                f"room for {room:,}. Shorten it, or lower max_tokens."
            )
        if not length:
            raise ValueError("gives no tokens. Remove it.")

    def _table(self, rows: Sequence[Row], path: Path) -> Prompt:
        start = self.vocabulary.model.architecture.start_token
        openers = [row.tokens[-1] if start is None else start for row in rows]
        encoded = [row.tokens[:-1] if start is None else row.tokens for row in rows]
        texts, references = ([getattr(r, n).encode() for r in rows] for n in ("text", "reference"))
        longest = 4 * max(map(len, encoded)) + max(map(len, texts)) + max(map(len, references))
        if len(rows) * longest > MAX_TABLE_BYTES:
            message = (
                f"padded to the longest, its prompts pass the limit of {MAX_TABLE_BYTES:,} bytes. "
                "Remove the longest, or use fewer."
            )
            raise ladle.InputError(ladle.Problem("", message, str(path)))
        return Prompt(
            context=padded(encoded, max(1, *map(len, encoded))),
            opener=np.array(openers, np.int32),  # type: ignore[arg-type]
            text=_as_bytes(texts),
            reference=_as_bytes(references),
        )


def padded(rows: Sequence[Sequence[int]], width: int) -> Context:
    tokens: Any = np.zeros((len(rows), width), np.int32)
    for row, given in zip(tokens, rows, strict=True):
        row[: len(given)] = given
    lengths: Any = np.array([len(row) for row in rows], np.int32)
    return Context(tokens=tokens, length=lengths)


def identify_prompts(prompts: Prompt) -> list[bytes]:
    """The tokens that the model reads for each of the stacked `prompts`, without padding.

    References are excluded: a training prompt with another reference is not held out.
    """
    columns = map(np.asarray, (prompts.context.tokens, prompts.context.length, prompts.opener))
    return [
        np.append(tokens[:length], opener).astype(np.int32).tobytes()
        for tokens, length, opener in zip(*columns, strict=True)
    ]


def as_text(stored: Any) -> str:
    return stored.tobytes().rstrip(bytes([FILLER])).decode()


def _as_bytes(texts: Sequence[bytes]) -> Any:
    width = max(1, *map(len, texts))
    joined = b"".join(text.ljust(width, bytes([FILLER])) for text in texts)
    return np.frombuffer(joined, np.uint8).reshape(len(texts), width)


def _read_lines(path: Path, is_json: bool) -> dict[int, str]:
    """The non-blank lines by number, with their whitespace. Refuses other formats."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        message = f"is a {path.suffix} file, expected .txt or .jsonl. {JSON_LINES_ADVICE}"
        raise ladle.InputError(ladle.Problem("", message, str(path)))
    text = kit.read_text(path, MAX_FILE_BYTES)
    if "\0" in text:
        message = "has NUL bytes, expected UTF-8 text. Save it as UTF-8."
        raise ladle.InputError(ladle.Problem("", message, str(path)))
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if lines and not is_json and (kind := _detect_structure(lines[min(lines)])):
        message = f"is {kind}, expected a plain text prompt. {JSON_LINES_ADVICE}"
        raise ladle.InputError(ladle.Problem("", message, f"{path}, line {min(lines)}"))
    return lines


def _detect_structure(first_line: str) -> str | None:
    """What the first line of a text file is, if it shows that the rows have several fields."""
    names = [field.strip(' "').lower() for field in re.split(r"[,;\t|]", first_line)]
    is_header = len(names) > 1 and all(map(COLUMN_NAME.fullmatch, names))
    if is_header and {"prompt", "question"} & set(names):
        return "the header of a table"
    try:
        return "a JSON object with a prompt" if "prompt" in _parse(first_line) else None
    except ValueError:
        return None


def _parse(line: str) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON ({getattr(error, 'msg', error)}). Correct it.") from error
    if not isinstance(fields, dict):
        raise ValueError('must be an object such as {"prompt": "..."}.')
    return {kit.canonical(key): value for key, value in fields.items()}


def _is_message(message: Any) -> bool:
    keys = ("role", "content")
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in keys)

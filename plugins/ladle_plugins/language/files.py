"""Which files of a model directory are read, and how errors in them are reported."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ladle
from ladle import kit

TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
ADAPTER_FILE = "adapter_config.json"
SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "words.txt",
    *TEMPLATE_FILES.values(),
    ADAPTER_FILE,
)
WEIGHT_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
SHARD_PATTERN = "model-*.safetensors"
MAX_CONFIG_BYTES = 1 << 24


def list_model_files(directory: Path) -> list[Path]:
    """The existing configuration, tokenizer and weight files that are read from `directory`."""
    names = list(SMALL_FILES)
    if not (directory / WEIGHT_FILE).exists():
        names.append(INDEX_FILE)
    names += list_weight_files(directory, directory)
    return [directory / name for name in names if (directory / name).is_file()]


def list_weight_files(source: Path | str, directory: Path) -> list[str]:
    """Names of the main file, or else of the indexed shards, or else of all shards."""
    if (directory / WEIGHT_FILE).exists():
        return [WEIGHT_FILE]
    if not (directory / INDEX_FILE).exists():
        return sorted(path.name for path in directory.glob(SHARD_PATTERN))
    with reading(source, INDEX_FILE):
        names = sorted(set(read_json_file(source, directory / INDEX_FILE)["weight_map"].values()))
        for name in names:
            if Path(name).name != name:
                raise ValueError(f'its weight_map has "{name}", expected a plain file name')
    return names


def read_json_file(source: Path | str, path: Path) -> dict[str, Any]:
    """The JSON object in a file of the model `source`, or {} if the file does not exist."""
    with reading(source, path.name):
        return dict(json.loads(kit.read_text(path, MAX_CONFIG_BYTES))) if path.exists() else {}


def refusal(source: Path | str, message: str) -> ladle.InputError:
    return ladle.InputError(ladle.Problem("model", f'"{source}" {message}'))


@contextmanager
def reading(source: Path | str, name: str) -> Iterator[None]:
    """Blame a model's file for whatever goes wrong. The libraries that read them raise anything."""
    try:
        yield
    except ladle.InputError:
        raise
    except Exception as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise refusal(source, f"has a {name} that cannot be used: {why}.") from error

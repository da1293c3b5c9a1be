"""A tokenizer's settings and special tokens, merged from its files as transformers merges them."""

from pathlib import Path
from typing import Any

import attrs

from ladle_plugins.language.files import read_json_file, reading

# By `model_type`: the class that transformers uses if the files name none.
DEFAULT_CLASSES = {"gpt2": "GPT2Tokenizer", "t5": "T5Tokenizer", "distilbert": "BertTokenizer"}

# By class: the special tokens that the files need not name.
DEFAULT_TOKENS = {
    "GPT2Tokenizer": {f"{role}_token": "<|endoftext|>" for role in ("bos", "eos", "unk")},
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "T5Tokenizer": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
    "BertTokenizer": {f"{x.lower()}_token": f"[{x}]" for x in ("UNK", "SEP", "PAD", "CLS", "MASK")},
}


@attrs.frozen
class TokenizerConfig:
    """`settings` has the keys of tokenizer_config.json.

    `named_tokens` maps roles such as `eos_token` to text, and includes the defaults of
    `class_name`. `special_tokens` are those that the files list, with or without a role.
    `added_tokens` maps ids to the fields of `tokenizers.AddedToken`.
    """

    class_name: str
    settings: dict[str, Any]
    named_tokens: dict[str, str]
    special_tokens: tuple[str, ...]
    added_tokens: dict[int, dict[str, Any]]


def read_tokenizer_config(source: Path | str, directory: Path) -> TokenizerConfig:
    config = read_json_file(source, directory / "config.json")
    settings = read_json_file(source, directory / "tokenizer_config.json")
    # `added_tokens_decoder` marks the format that has superseded these two files.
    legacy_ids = {}
    if "added_tokens_decoder" not in settings:
        settings |= read_json_file(source, directory / "special_tokens_map.json")
        legacy_ids = read_json_file(source, directory / "added_tokens.json")
    with reading(source, "tokenizer_config.json"):
        class_name = settings.get("tokenizer_class") or config.get("tokenizer_class")
        class_name = class_name or DEFAULT_CLASSES.get(config.get("model_type", ""), "")
        class_name = class_name.removesuffix("Fast").removeprefix("Distil")

        roles = {key: value for key, value in settings.items() if key.endswith("_token")}
        extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
        if isinstance(extra, dict):
            roles, extra = roles | extra, settings.get("additional_special_tokens")
        named = DEFAULT_TOKENS.get(class_name, {}) | roles
        special = tuple(filter(None, map(_get_content, [*roles.values(), *(extra or ())])))
        added = {n: {"content": text, "special": text in special} for text, n in legacy_ids.items()}
        added |= {int(n): fields for n, fields in settings.get("added_tokens_decoder", {}).items()}
        return TokenizerConfig(
            class_name=class_name,
            settings=settings,
            named_tokens={role: text for role, x in named.items() if (text := _get_content(x))},
            special_tokens=special,
            added_tokens=dict(sorted(added.items())),
        )


def _get_content(token: Any) -> str | None:
    """The text of a token, or None for a value that is no token, as in `add_bos_token = true`."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None

"""Between text and tokens."""

import functools
from collections.abc import Sequence

import attrs

from ladle_plugins.language.chat import ChatTemplate, load_chat_template
from ladle_plugins.language.files import SMALL_FILES, reading, refusal
from ladle_plugins.language.pretrained import Pretrained
from ladle_plugins.language.tokenizer_config import read_tokenizer_config
from ladle_plugins.language.tokenizing import Tokenizer, load_tokenizer


@attrs.frozen(slots=False)
class Vocabulary:
    """A model's tokenizer, end tokens and chat template.

    Two are equal, and so share compilations, if their files have the same `stamps`.
    """

    model: Pretrained
    tokenizer: Tokenizer = attrs.field(eq=False)
    end_tokens: tuple[int, ...]
    stamps: tuple[tuple[str, int, int], ...] = ()

    @classmethod
    def of(cls, model: Pretrained) -> "Vocabulary":
        config = read_tokenizer_config(model.source, model.folder)
        tokenizer = load_tokenizer(model, config)
        if tokenizer.size > model.architecture.vocab_size:
            raise refusal(model.source, "has more tokens in its tokenizer than in its config.json.")
        end_tokens = _read_end_tokens(model)
        end_text = config.named_tokens.get("eos_token")
        if end_text and (token_id := tokenizer.get_token_id(end_text)) is not None:
            end_tokens.add(token_id)
        files = {name: (model.folder / name) for name in SMALL_FILES}
        stats = {name: file.stat() for name, file in files.items() if file.exists()}
        stamps = tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
        return cls(model, tokenizer, tuple(sorted(end_tokens)), stamps)

    @functools.cached_property
    def special_tokens(self) -> tuple[int, ...]:
        return tuple(sorted({*self.end_tokens, *self.tokenizer.special}))

    @functools.cached_property
    def chat_template(self) -> ChatTemplate | None:
        return load_chat_template(self.model.source, self.model.folder)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        tokens = self.tokenizer.encode(text, add_special_tokens)
        if (largest := max(tokens, default=0)) >= (size := self.model.architecture.vocab_size):
            message = f"has the token id {largest}, expected ids below the model's vocab_size"
            raise ValueError(f"{message}, {size}. Remove the special token that has this id.")
        return tokens

    def decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that tokens add to those before them, with any space between the two."""
        text, prefix = self.tokenizer.decode([*after, *tokens]), self.tokenizer.decode(list(after))
        # Decoding both together can remove the prefix's last space, before punctuation.
        return text[len(prefix if text.startswith(prefix) else prefix.rstrip()) :]


def _read_end_tokens(model: Pretrained) -> set[int]:
    end_tokens = set[int]()
    for name in ("config.json", "generation_config.json"):
        value = model.settings(name).get("eos_token_id")
        token_ids = [] if value is None else value if isinstance(value, list) else [value]
        with reading(model.source, name):
            if not all(type(token_id) is int for token_id in token_ids):
                raise ValueError(f"its eos_token_id is {value!r}, expected an id or a list of ids")
        # A negative id would index from the end of the vocabulary.
        end_tokens.update(token_id for token_id in token_ids if token_id >= 0)
    return end_tokens

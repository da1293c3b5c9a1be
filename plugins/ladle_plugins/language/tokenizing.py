"""A published tokenizer, or for a toy model a list of words."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import attrs

import ladle
from ladle import kit
from ladle_plugins.language.files import MAX_CONFIG_BYTES, reading, refusal
from ladle_plugins.language.models.blocks import supported
from ladle_plugins.language.pretrained import Pretrained
from ladle_plugins.language.tokenizer_config import DEFAULT_TOKENS, TokenizerConfig

# What `clean_up_tokenization_spaces` removes: the spaces before punctuation and contractions.
SPACED_APOSTROPHE = " ' "
SPACE_BEFORE_SUFFIX = re.compile(r" (?=[.?!,]|n't|'(m|s|ve|re))")

GPT2_WORD_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Tokenizer(Protocol):
    """It never cuts or pads, and `decode` leaves out special tokens."""

    @property
    def size(self) -> int: ...

    @property
    def special(self) -> Sequence[int]: ...

    def get_token_id(self, token: str) -> int | None: ...

    def encode(self, text: str, add_special_tokens: bool) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


@attrs.frozen
class Published:
    """`inner` is a `tokenizers.CompiledTokenizer`. `size` excludes special tokens that only
    tokenizer_config.json names, such as a padding token that has no embedding."""

    inner: Any
    size: int
    splits_special_tokens: bool
    cleans_up_spaces: bool

    @property
    def special(self) -> list[int]:
        return [n for n, token in self.inner.added_tokens.items() if token.special]

    def get_token_id(self, token: str) -> int | None:
        return self.inner.token_to_id(token)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self.inner.encode(
            text,
            add_special_tokens=add_special_tokens,
            encode_special_tokens=self.splits_special_tokens,
        ).ids

    def decode(self, tokens: Sequence[int]) -> str:
        text = self.inner.decode(tokens)
        if self.cleans_up_spaces:
            return SPACE_BEFORE_SUFFIX.sub("", text.replace(SPACED_APOSTROPHE, "'"))
        return text


@attrs.frozen
class Words:
    """Each word is a token, and the first is special. It needs no extra."""

    words: tuple[str, ...]
    special = (0,)

    @property
    def size(self) -> int:
        return len(self.words)

    def get_token_id(self, token: str) -> int | None:
        return self.words.index(token.lower()) if token.lower() in self.words else None

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        if unknown := [word for word in text.lower().split() if word not in self.words]:
            raise ValueError(f'"{unknown[0]}" is not in the model\'s words.txt.')
        return [self.words.index(word) for word in text.lower().split()]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.words[token] for token in tokens if 0 < token < self.size)


def load_tokenizer(model: Pretrained, config: TokenizerConfig) -> Tokenizer:
    """The tokenizer in tokenizer.json, vocab.txt or words.txt, whichever exists first."""
    candidates = (model.folder / name for name in ("tokenizer.json", "vocab.txt", "words.txt"))
    if (path := next(filter(Path.exists, candidates), None)) is None:
        raise refusal(model.source, "has no tokenizer.json. Save its fast tokenizer there.")
    if path.name == "words.txt":
        return Words(tuple(kit.read_text(path).lower().split()))
    if problems := kit.missing_extra("tokenizers", "language"):
        raise ladle.InputError(*problems)
    with reading(model.source, "tokenizer_config.json"):
        supported(config.settings, "sanitize_control_tokens", False)
        supported(config.settings, "fix_mistral_regex", None, False)
    with reading(model.source, path.name):
        return _load_published(path, config)


def _load_published(path: Path, config: TokenizerConfig) -> Published:
    from tokenizers import AddedToken, Tokenizer, models

    if path.name == "tokenizer.json":
        tokenizer = Tokenizer.from_file(path)
        _apply_class_pipeline(tokenizer, config)
    else:
        tokenizer = _build_word_piece(path, config)
    tokenizer.truncation = tokenizer.padding = None
    for fields in config.added_tokens.values():
        flags = {flag: fields[flag] for flag in ADDED_TOKEN_FLAGS if flag in fields}
        tokenizer.add_tokens([AddedToken(fields["content"], **flags)])
    compiled = tokenizer.compile()
    size = compiled.get_vocab_size()

    known = [x for x in config.named_tokens.values() if compiled.token_to_id(x) is not None]
    added = {token.content for token in compiled.added_tokens.values()}
    if missing := [x for x in dict.fromkeys([*known, *config.special_tokens]) if x not in added]:
        tokenizer.add_special_tokens(missing)
        compiled = tokenizer.compile()
    cleans_up_spaces = config.settings.get("clean_up_tokenization_spaces", False)
    return Published(
        inner=compiled,
        size=size,
        splits_special_tokens=bool(config.settings.get("split_special_tokens")),
        cleans_up_spaces=cleans_up_spaces and not isinstance(tokenizer.model, models.BPE),
    )


def _build_word_piece(path: Path, config: TokenizerConfig) -> Any:
    """BERT's tokenizer for a vocab.txt, whose line numbers are the token ids."""
    from tokenizers import Tokenizer, models, processors

    lines = kit.read_text(path, MAX_CONFIG_BYTES).removesuffix("\n").split("\n")
    token_ids = {token: index for index, token in enumerate(lines)}
    config = attrs.evolve(
        config,
        class_name="BertTokenizer",
        named_tokens=DEFAULT_TOKENS["BertTokenizer"] | config.named_tokens,
    )
    unknown, first, last = (config.named_tokens[f"{x}_token"] for x in ("unk", "cls", "sep"))
    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token=unknown))
    template: list[dict[str, Any]] = [
        {"ids": [token_ids[first]]},
        {"seq": "A"},
        {"ids": [token_ids[last]]},
    ]
    tokenizer.post_processor = processors.TemplateProcessing(single=template)
    _apply_class_pipeline(tokenizer, config)
    return tokenizer


def _apply_class_pipeline(tokenizer: Any, config: TokenizerConfig) -> None:
    """transformers rebuilds these steps from the tokenizer's class and tokenizer_config.json.

    For any other class or kind of model, it uses the steps in tokenizer.json.
    """
    from tokenizers import Regex, decoders, models, normalizers, piece_normalizers, pre_tokenizers

    settings, is_byte_level = config.settings, isinstance(tokenizer.decoder, decoders.ByteLevel)
    match config.class_name, tokenizer.model:
        case "BertTokenizer", models.WordPiece():
            tokenizer.normalizer = normalizers.BertNormalizer(
                handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
                strip_accents=settings.get("strip_accents"),
                lowercase=settings.get("do_lower_case", True),
            )
            tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
            tokenizer.decoder = decoders.WordPiece()
        case "GPT2Tokenizer", models.BPE() if is_byte_level:
            adds_space = settings.get("add_prefix_space")
            tokenizer.normalizer = None
            tokenizer.piece_normalizer = piece_normalizers.PrefixSpace() if adds_space else None
            tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(GPT2_WORD_PATTERN))
        case "LlamaTokenizer", models.BPE() if not is_byte_level:
            prepend = "always" if settings.get("legacy") else "first"
            prepend = "never" if settings.get("add_prefix_space") is False else prepend
            tokenizer.normalizer = tokenizer.pre_tokenizer = None
            tokenizer.piece_normalizer = piece_normalizers.Metaspace(prepend=prepend)
            steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
            strip = decoders.Strip(start=int(prepend != "never"))
            tokenizer.decoder = decoders.Sequence([*steps, strip])
        case "T5Tokenizer", models.Unigram():
            tokenizer.piece_normalizer = piece_normalizers.Metaspace(whitespace_match="any_unicode")

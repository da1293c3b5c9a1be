"""Agreement with a reference text."""

import functools
import re
from collections.abc import Iterable
from typing import Any, Literal

import jax
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.language.rewards import Outputs

HAN_CHARACTER = re.compile("[\\u3400-\\u4dbf\\u4e00-\\u9fff\\uf900-\\ufaff]")
# Other scripts without spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer and Japanese kana.
UNSPACED_CHARACTER = re.compile("[\\u0e00-\\u109f\\u1780-\\u17ff\\u3041-\\u30fa\\uff66-\\uff9d]")


@ladle.component
class Bleu:
    """SacreBLEU's smoothed BLEU of each output against its reference, from 0 to 1 (Post, 2018)."""

    tokenize: Literal["auto", "13a", "zh", "char", "intl", "whitespace"] = ladle.setting(
        default="auto",
        doc="SacreBLEU's tokenizer. auto chooses by each reference: zh for Chinese, char for other "
        "scripts without spaces, such as Japanese and Thai, and otherwise 13a.",
    )

    def check(self) -> Iterable[ladle.Problem]:
        return kit.missing_extra("sacrebleu", "language")

    def admit(self, prompt: str, reference: str, max_tokens: int) -> None:
        if not reference.strip():
            raise ValueError('has no "reference", which BLEU needs. Use JSON Lines with one.')

    def score(self, outputs: Outputs) -> jax.Array:
        function = functools.partial(_bleu, self.tokenize)
        return outputs.on_host(function, jax.ShapeDtypeStruct(outputs.length.shape, np.float32))


def _bleu(
    tokenize: str, prompts: list[str], outputs: list[str], references: list[str]
) -> np.ndarray:
    def score_output(output: str, reference: str) -> float:
        name = _select_tokenizer(reference) if tokenize == "auto" else tokenize
        return _create_metric(name).sentence_score(output, [reference]).score / 100

    return np.array([score_output(*pair) for pair in zip(outputs, references, strict=True)], "f4")


def _select_tokenizer(reference: str) -> str:
    if UNSPACED_CHARACTER.search(reference):
        return "char"
    return "zh" if HAN_CHARACTER.search(reference) else "13a"


@functools.cache
def _create_metric(tokenize: str) -> Any:
    import sacrebleu

    # SacreBLEU calls this one "none", which in a recipe means unset.
    name = "none" if tokenize == "whitespace" else tokenize
    return sacrebleu.BLEU(tokenize=name, effective_order=True)

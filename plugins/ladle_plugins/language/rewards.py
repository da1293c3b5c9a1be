"""What a text is worth, and how to make such a reward of a plain function."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.language.prompts import Prompt, as_text
from ladle_plugins.language.vocabulary import Vocabulary


@ladle.record
class Outputs:
    """Finished `tokens` [B, T] for prompts [B], of which the first `length` count.

    An end token counts, and `ended` says that there was one. An output either `continues` its
    prompt or answers it. `key` is the reward's recipe path.
    """

    prompt: Prompt
    tokens: jax.Array
    length: jax.Array
    ended: jax.Array
    vocabulary: Vocabulary = kit.static()
    continues: bool = True
    key: str = ""

    @property
    def mask(self) -> jax.Array:
        return jnp.arange(self.tokens.shape[-1]) < self.length[..., None]

    def texts(self) -> tuple[list[str], list[str], list[str]]:
        """The prompts, outputs and references, from NumPy arrays."""
        prompt, outputs = self.prompt, []
        for lane, tokens in enumerate(self.tokens.tolist()):
            context = prompt.context.tokens[lane, : prompt.context.length[lane]].tolist()
            before = [*context, int(prompt.opener[lane])] if self.continues else []
            outputs.append(self.vocabulary.decode(tokens[: self.length[lane]], before))
        return list(map(as_text, prompt.text)), outputs, list(map(as_text, prompt.reference))

    def on_host(self, function: Callable[..., Any], shapes: ladle.Tree, *more: ladle.Tree) -> Any:
        """`function(*more, prompts, outputs, references)` in Python, once for the batch."""

        def call(outputs: Outputs, *more: ladle.Tree) -> ladle.Tree:
            return function(*more, *outputs.texts())

        return kit.on_host(self.key, call, shapes, self, *more)


class TextReward(Protocol):
    """It may also have `admit(prompt, reference, max_tokens)`, which sees each prompt as files are
    read, and raises ValueError for one that it could not score."""

    def score(self, outputs: Outputs) -> jax.Array:
        """Rewards [B] for the texts, or [B, T] for their tokens."""


def token_reward(function: Callable[..., jax.Array]) -> type:
    """Make a `TextReward` of a JAX function of `Outputs`. Further parameters become settings."""
    return kit.component_of(function, 1, score=lambda self, outputs: self(outputs))


def text_reward(function: Callable[..., Sequence[float]]) -> type:
    """Make a `TextReward` of a Python function of lists of prompts, outputs and references.

    It returns a number for each output. Further parameters become settings. A prompt without
    a reference has an empty one.
    """

    def checked(reward: Any, *texts: list[str]) -> np.ndarray:
        scores = np.asarray(jax.tree.map(np.ndarray.item, reward)(*texts), np.float32)
        if scores.shape != (len(texts[1]),):
            why = f"shape {scores.shape} for {len(texts[1])} outputs. Return one number for each."
        elif (spoilt := ~np.isfinite(scores)).any():
            why = f"{scores[spoilt][0]} for the output {texts[1][spoilt.argmax()]!r}."
        else:
            return scores
        raise ladle.RunError(f"{function.__name__} returned {why}")

    def score(self: Any, outputs: Outputs) -> jax.Array:
        return outputs.on_host(checked, jax.ShapeDtypeStruct(outputs.length.shape, "float32"), self)

    return kit.component_of(function, 3, score=score)


@token_reward
def echo(outputs: Outputs) -> jax.Array:
    """Pays 1/max_tokens for each token that is also in the prompt."""
    context, tokens = outputs.prompt.context, outputs.tokens
    quoted = ((tokens[..., None] == context.tokens[:, None]) & context.mask[:, None]).any(axis=-1)
    if outputs.vocabulary.model.architecture.start_token is None:
        quoted |= tokens == outputs.prompt.opener[:, None]
    return quoted / tokens.shape[1]


@token_reward
def finished(outputs: Outputs) -> jax.Array:
    """Pays 1 for a text that ends by itself within max_tokens."""
    return outputs.ended

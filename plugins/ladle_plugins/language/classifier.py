"""A pretrained classifier as a reward."""

from functools import partial
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.language.files import list_model_files
from ladle_plugins.language.hub import REVISION_DOC, resolve_revision
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.pretrained import CLASSIFIERS, Pretrained
from ladle_plugins.language.prompts import padded
from ladle_plugins.language.rewards import Outputs
from ladle_plugins.language.vocabulary import Vocabulary


@ladle.component
class Classifier:
    """The probability that a DistilBERT classifier gives to a label, with its own tokenizer."""

    model: Path | str = ladle.setting(
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        doc="A folder, or a name on the Hugging Face hub.",
    )
    revision: str | None = ladle.setting(default=None, doc=REVISION_DOC)
    label: str = ladle.setting(default="positive", doc="One of the model's labels.")
    reads: Literal["both", "output"] = ladle.setting(
        default="both", doc="The prompt followed by the output, or the output alone."
    )
    vocabulary: Vocabulary = ladle.loaded(static=True)
    tensors: ladle.Tree = ladle.loaded()

    def resolve_settings(self) -> "Classifier":
        return ladle.replace(self, revision=resolve_revision(self.model, self.revision))

    def with_data(self) -> "Classifier":
        model = Pretrained.find(self.model, CLASSIFIERS, self.revision)
        labels = model.architecture.labels
        if len(labels) < 2 or kit.canonical(self.label) not in map(kit.canonical, labels):
            message = f'"{self.label}" is not one of two or more labels of the model.'
            raise ladle.InputError(
                ladle.Problem("label", f"{message} {kit.suggest(self.label, labels)}")
            )
        return ladle.replace(self, vocabulary=Vocabulary.of(model), tensors=model.tensors())

    def list_input_files(self, directory: Path) -> list[Path]:
        return list_model_files(directory)

    def admit(self, prompt: str, reference: str, max_tokens: int) -> None:
        length = len(self.vocabulary.encode(prompt if self.reads == "both" else "")) + max_tokens
        if length > (most := self.vocabulary.model.architecture.max_positions):
            message = f"makes about {length:,} tokens with its output, but the classifier reads"
            raise ValueError(f"{message} {most:,}. Shorten it, or lower max_tokens.")

    def score(self, outputs: Outputs) -> jax.Array:
        """One pass at a width that most texts fit, and one more for each text that does not."""
        most, count = self.vocabulary.model.architecture.max_positions, len(outputs.tokens)
        shapes = jax.eval_shape(lambda: padded([[]] * count, most))
        texts = outputs.on_host(partial(self._encode, "" if outputs.continues else "\n"), shapes)
        given = outputs.tokens.shape[1] + outputs.prompt.context.tokens.shape[1] * (
            self.reads == "both"
        )
        width = min(most, given + given // 8 + 4)
        scores = self._probability(ladle.replace(texts, tokens=texts.tokens[:, :width]))
        longest_first = jnp.argsort(-texts.length)

        def again(place: jax.Array, scores: jax.Array) -> jax.Array:
            lane = longest_first[place, None]
            return scores.at[lane].set(self._probability(kit.take(texts, lane)))

        return jax.lax.fori_loop(0, (texts.length > width).sum(), again, scores)

    def _encode(
        self, gap: str, prompts: list[str], outputs: list[str], references: list[str]
    ) -> Context:
        most = self.vocabulary.model.architecture.max_positions
        whole = [prompt + gap + output for prompt, output in zip(prompts, outputs, strict=True)]
        encoded = list(map(self.vocabulary.encode, whole if self.reads == "both" else outputs))
        if (longest := max(map(len, encoded))) > most:
            message = f"a text has {longest:,} tokens, but the classifier reads at most {most:,}."
            raise ladle.RunError(f"{message} Shorten the prompts, or lower max_tokens.")
        return padded(encoded, most)

    def _probability(self, texts: Context) -> jax.Array:
        model = self.vocabulary.model.architecture
        index = list(map(kit.canonical, model.labels)).index(kit.canonical(self.label))
        return jax.nn.softmax(model.classify(Weights(self.tensors), texts))[:, index]

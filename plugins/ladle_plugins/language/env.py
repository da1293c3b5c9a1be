"""Writing text as an environment."""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs
import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.language import statistics
from ladle_plugins.language.chat import load_chat_template
from ladle_plugins.language.files import SMALL_FILES, list_model_files
from ladle_plugins.language.hub import REVISION_DOC, fetch_files, resolve_revision
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.pretrained import GENERATORS, Pretrained
from ladle_plugins.language.prompts import Prompt, PromptReader, as_text, identify_prompts
from ladle_plugins.language.rewards import Outputs, TextReward
from ladle_plugins.language.vocabulary import Vocabulary


@ladle.record
class Cursor:
    """An observation: the whole prompt, the token to feed next, and how many are written."""

    context: Context
    opener: jax.Array
    token: jax.Array
    time: jax.Array


@ladle.component
class Text:
    """A level is a prompt and an action is a token. Finished texts are paid for by the batch."""

    model: Path | str = setting(
        doc="A folder, or a name on the Hugging Face hub. The policy starts from its weights."
    )
    revision: str | None = setting(default=None, doc=REVISION_DOC)
    prompts: Path = setting(doc="One on each line, or JSON Lines with prompt and reference.")
    max_tokens: int = setting(
        default=24, doc="The longest output, with its end token.", minimum=1, maximum=2**16
    )
    chat: bool | Literal["auto"] = setting(
        default="auto", doc="Put prompts in the model's chat template; auto does if it has one."
    )
    chat_date: str | None = setting(
        default=None,
        doc='The date for a chat template that writes one, as "2025-01-31". By default a run '
        "records the day that it starts, so that its prompts never change.",
    )
    rewards: dict[str, TextReward] = ladle.slot("text_reward", doc="The task, as terms by label.")
    weights: dict[str, float] = setting(
        default=attrs.Factory(dict), doc="Each term's factor by label, if it is not 1."
    )
    success_at: float | None = setting(default=None, doc="The task reward that counts as solved.")
    vocabulary: Vocabulary = ladle.loaded(static=True)
    table: Prompt = ladle.loaded(private=True)

    @property
    def action_space(self) -> ladle.Discrete:
        return ladle.Discrete(self.vocabulary.model.architecture.vocab_size)

    @property
    def max_steps(self) -> int:
        return self.max_tokens

    @property
    def provides(self) -> tuple[str, ...]:
        return () if self.success_at is None else ("success",)

    def check(self) -> Iterator[ladle.Problem]:
        if not self.rewards:
            yield ladle.Problem("rewards", "is empty. Name one from `ladle list text_reward`.")
        for label in self.weights.keys() - self.rewards.keys():
            hint = kit.suggest(label, self.rewards)
            yield ladle.Problem(f"weights.{label}", f"is no label in rewards. {hint}")

    def resolve_settings(self) -> "Text":
        revision, chat_date = resolve_revision(self.model, self.revision), self.chat_date
        if self.chat and chat_date is None:
            directory = fetch_files(self.model, revision, *SMALL_FILES)
            if (template := load_chat_template(self.model, directory)) and template.uses_date:
                chat_date = datetime.date.today().isoformat()
        return ladle.replace(self, revision=revision, chat_date=chat_date)

    def with_data(self) -> "Text":
        vocabulary = Vocabulary.of(Pretrained.find(self.model, GENERATORS, self.revision))
        if self.chat is True and not vocabulary.chat_template:
            raise ladle.InputError(ladle.Problem("chat", "is true, but the model has no template."))
        if self.max_tokens >= (most := vocabulary.model.architecture.max_positions):
            message = f"must be below the model's {most:,} positions."
            raise ladle.InputError(ladle.Problem("max_tokens", message))
        env = ladle.replace(self, vocabulary=vocabulary)
        return ladle.replace(env, table=env.read_levels(self.prompts).levels)

    def list_input_files(self, directory: Path) -> list[Path]:
        return list_model_files(directory)

    def list_levels(self) -> Prompt:
        return self.table

    def identify_levels(self, levels: Prompt) -> list[bytes]:
        return identify_prompts(levels)

    def read_levels(self, path: Path) -> ladle.LevelSet:
        gates = [term.admit for term in self.rewards.values() if hasattr(term, "admit")]
        date = self._parse_chat_date()
        return PromptReader(self.vocabulary, self._chats, self.max_tokens, gates, date).read(path)

    def format_levels(self, levels: Prompt) -> dict[str, str]:
        pairs = zip(map(as_text, levels.text), map(as_text, levels.reference), strict=True)
        rows = (json.dumps({"prompt": text, "reference": reference}) for text, reference in pairs)
        return {"prompts.jsonl": "".join(f"{row}\n" for row in rows)}

    def sample_level(self, key: jax.Array) -> Prompt:
        return kit.take(self.table, jax.random.randint(key, (), 0, len(self.table.opener)))

    def reset(self, key: jax.Array, level: Prompt) -> tuple[Outputs, Cursor]:
        tokens, none = jnp.zeros(self.max_tokens, int), jnp.int32(0)
        state = Outputs(
            prompt=level,
            tokens=tokens,
            length=none,
            ended=none > 0,
            vocabulary=self.vocabulary,
            continues=not self._chats and self.vocabulary.model.architecture.start_token is None,
        )
        return state, Cursor(
            context=level.context, opener=level.opener, token=level.opener, time=none
        )

    def step(
        self, state: Outputs, key: jax.Array, action: jax.Array
    ) -> tuple[Outputs, ladle.Outcome]:
        """Reaching `max_tokens` is an ending too, as nothing follows that could be valued."""
        ended = jnp.isin(action, jnp.array(self.vocabulary.end_tokens, int))
        tokens, length = state.tokens.at[state.length].set(action), state.length + 1
        obs = Cursor(
            context=state.prompt.context, opener=state.prompt.opener, token=action, time=length
        )
        over = ended | (length >= self.max_tokens)
        state = ladle.replace(state, tokens=tokens, length=length, ended=ended)
        return state, ladle.Outcome(obs=obs, reward=jnp.zeros(()), terminated=over)

    def grade(self, states: Outputs) -> ladle.Grade:
        """A whole text's reward falls on its last token."""
        mask, total, info = states.mask, jnp.zeros(states.tokens.shape), {}
        last = jnp.arange(self.max_tokens) == states.length[:, None] - 1
        for label, term in self.rewards.items():
            key = f"env.rewards.{label}"
            with kit.blame(key):
                scores = jnp.asarray(term.score(ladle.replace(states, key=key)), float)
                if scores.shape not in (mask.shape[:1], mask.shape):
                    expected = f"{mask.shape[:1]} or {mask.shape}"
                    raise ValueError(f"its scores have shape {scores.shape}, not {expected}")
            paid = (
                jnp.where(mask, scores, 0)
                if scores.ndim == 2
                else jnp.where(last, scores[:, None], 0)
            )
            info[f"{label}_reward"] = paid.sum(axis=1)
            total += self.weights.get(label, 1.0) * paid
        if self.success_at is not None:
            info["success"] = total.sum(axis=1) >= self.success_at
        return ladle.Grade(reward=total.T, info=info)

    def summarize(self, steps: ladle.Trajectory) -> ladle.Metrics:
        terms = {f"{label}_reward": steps.info[f"{label}_reward"][0] for label in self.rewards}
        return terms | statistics.of_texts(steps)

    def transcribe(self, state: Outputs) -> dict[str, str]:
        (prompt,), (output,), (reference,) = kit.take(state, None).texts()
        return {"prompt": prompt, "output": output} | (
            {"reference": reference} if reference else {}
        )

    def _parse_chat_date(self) -> datetime.date | None:
        try:
            return None if self.chat_date is None else datetime.date.fromisoformat(self.chat_date)
        except ValueError as error:
            message = f'got "{self.chat_date}", expected a date such as "2025-01-31".'
            raise ladle.InputError(ladle.Problem("chat_date", message)) from error

    @property
    def _chats(self) -> bool:
        return bool(self.chat and self.vocabulary.chat_template)

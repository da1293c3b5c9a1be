"""Chat templates, rendered to the text that transformers' `apply_chat_template` gives."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import attrs
import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from ladle import kit
from ladle_plugins.language.files import TEMPLATE_FILES, reading
from ladle_plugins.language.tokenizer_config import read_tokenizer_config

type Message = Mapping[str, Any]

# Appended to a message that the model is to continue, to locate its end in the rendered text.
END_MARKER = "LADLE_END_OF_PREFILL"
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


@attrs.frozen
class ChatTemplate:
    """Jinja `sources` by name, and the special tokens that they may use as variables."""

    sources: Mapping[str, str]
    named_tokens: Mapping[str, str]

    @property
    def uses_date(self) -> bool:
        return any("strftime_now" in source for source in self.sources.values())

    def render(
        self,
        messages: Sequence[Message],
        variables: Mapping[str, Any],
        date: datetime.date | None = None,
    ) -> str:
        """The text up to where the model writes: in a final assistant message, or in a new one.

        `variables` may hold `tools`. `strftime_now` formats `date`, by default today's.
        Raises ValueError if the template fails.
        """
        name = "default"
        if variables.get("tools") is not None and "tool_use" in self.sources:
            name = "tool_use"
        if name not in self.sources:
            raise ValueError(f'the chat templates are {sorted(self.sources)}, expected "default".')
        conversation = list(map(_normalize_message, messages))
        if is_prefill := conversation[-1]["role"] == "assistant":
            # The space reveals whether the template trims messages.
            conversation[-1]["content"] += f"{END_MARKER} "
        context = {"tools": None, "documents": None, **self.named_tokens, **variables} | {
            "messages": conversation,
            "add_generation_prompt": not is_prefill,
            "strftime_now": functools.partial(_format_date, date or datetime.date.today()),
        }
        try:
            text = compile_template(self.sources[name]).render(context)
        except Exception as error:
            raise ValueError(f"the model's chat template failed: {error}") from error
        if not is_prefill:
            return text
        prefix, marker, suffix = text.rpartition(END_MARKER)
        if not marker or messages[-1]["content"].strip() not in prefix:
            raise ValueError(
                "ends with an assistant message that the model's chat template drops or rewrites, "
                "so the model cannot continue it. Remove that message."
            )
        return prefix if suffix.startswith(" ") else prefix.rstrip()


def load_chat_template(source: Path | str, directory: Path) -> ChatTemplate | None:
    """The templates in the model's Jinja files, or else those in its tokenizer_config.json."""
    config = read_tokenizer_config(source, directory)
    files = {name: directory / file for name, file in TEMPLATE_FILES.items()}
    sources = {name: kit.read_text(file) for name, file in files.items() if file.exists()}
    if not sources and (stored := config.settings.get("chat_template")):
        with reading(source, "chat template"):
            if isinstance(stored, list):
                stored = {entry["name"]: entry["template"] for entry in stored}
            sources = {"default": stored} if isinstance(stored, str) else dict(stored)
    return ChatTemplate(sources, config.named_tokens) if sources else None


@functools.cache
def compile_template(source: str) -> jinja2.Template:
    """Sandboxed, because a template comes with the model and must not be able to run code."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    # Jinja's own filter sorts keys and escapes HTML.
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return environment.from_string(source, globals={"raise_exception": _raise_template_error})


class GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks text for a supervised loss. It renders as its body."""

    tags: ClassVar = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


def _normalize_message(message: Message) -> dict[str, Any]:
    """A copy without null fields, and with any reasoning under the names that templates read."""
    fields = {key: value for key, value in message.items() if value is not None}
    if keys := [key for key in REASONING_KEYS if key in fields]:
        fields["reasoning_content"] = fields[keys[0]]
        fields.setdefault("thinking", fields[keys[0]])
    return fields


def _format_date(date: datetime.date, format: str) -> str:
    return date.strftime(format)


def _raise_template_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)

"""The expected texts are those that transformers' `apply_chat_template` renders."""

import datetime
import json

import pytest

import ladle
from ladle_plugins.language.env import Text
from ladle_plugins.language.rewards import echo
from tiny_models import add_tokenizer, save

USER = {"role": "user", "content": "hi"}
TURNS = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content FILTER }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture
def create_env(tmp_path, write):
    """Builds an environment whose tokenizer has one token for each of `texts`."""

    def create_env(template, row, texts, files=(), **settings):
        model = add_tokenizer(save(tmp_path / "model", "llama"), *texts, chat_template=template)
        tokenizer = json.loads((model / "tokenizer.json").read_text())
        (model / "tokenizer.json").write_text(json.dumps(tokenizer | {"pre_tokenizer": None}))
        for name, text in dict(files).items():
            (model / name).parent.mkdir(exist_ok=True)
            (model / name).write_text(text)
        prompts = write(json.dumps({"prompt": [USER]} | row), "p.jsonl")
        return Text(model=model, prompts=prompts, rewards={"a": echo()}, **settings)

    return create_env


def get_prompt_tokens(env):
    table = env.with_data().table
    return [*table.context.tokens[0, : table.context.length[0]], table.opener[0]]


@pytest.mark.parametrize(
    ("template", "row", "expected"),
    [
        ("a{% generation %}{{ messages[0].content }}{% endgeneration %}", {}, "ahi"),
        ("{{ tools is none }} {{ documents is none }}", {}, "True True"),
        ("{{ tools | tojson }}", {"tools": [{"b": "<é>", "a": 1}]}, '[{"b": "<é>", "a": 1}]'),
        ("{{ [1, 2] | tojson(separators=(',', ':')) }}", {}, "[1,2]"),
        ("{{ think }}", {"chat_template_kwargs": {"think": False}}, "False"),
        ("{{ 'name' in messages[0] }}", {"prompt": [USER | {"name": None}]}, "False"),
        ("{{ messages[0].reasoning_content }}", {"prompt": [USER | {"reasoning": "r"}]}, "r"),
        (
            [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}],
            {"tools": [{}]},
            "b",
        ),
    ],
    ids=["generation", "tools", "tojson", "separators", "kwargs", "null", "reasoning", "tool_use"],
)
def test_template_renders_as_in_transformers(create_env, template, row, expected):
    assert get_prompt_tokens(create_env(template, row, [expected])) == [2]


@pytest.mark.parametrize(
    ("content", "jinja_filter", "expected"),
    [
        ("It is", "", "[user]hi[assistant]It is"),
        ("It is ", "", "[user]hi[assistant]It is "),
        ("It is ", "| trim", "[user]hi[assistant]It is"),
    ],
)
def test_final_assistant_message_is_continued(create_env, content, jinja_filter, expected):
    row = {"prompt": [USER, {"role": "assistant", "content": content}]}
    template = TURNS.replace("FILTER", jinja_filter)
    assert get_prompt_tokens(create_env(template, row, [expected])) == [2]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages[0].content }}", "line 1: .*cannot continue it"),
        ("{{ raise_exception('roles must alternate') }}", "line 1: .*roles must alternate"),
        ("{{ 1 + messages }}", "line 1: .*chat template failed"),
    ],
)
def test_template_failure_is_refused_with_its_line(create_env, template, message):
    row = {"prompt": [USER, {"role": "assistant", "content": "It is"}]}
    with pytest.raises(ladle.InputError, match=message):
        create_env(template, row, []).with_data()


def test_template_file_reads_tokens_from_special_tokens_map(create_env):
    files = {
        "chat_template.jinja": "{{ bos_token }}{{ messages[0].content }}",
        "special_tokens_map.json": json.dumps({"bos_token": {"content": "<end>"}}),
    }
    assert get_prompt_tokens(create_env("ignored", {}, ["hi"], files)) == [0, 2]


def test_template_date_defaults_to_today(create_env):
    env = create_env("{{ strftime_now('%Y') }}", {}, [str(datetime.date.today().year)])
    assert get_prompt_tokens(env) == [2]


def test_template_date_is_recorded_so_that_prompts_never_change(create_env):
    env = create_env("{{ strftime_now('%d %b %Y') }}", {}, ["03 Feb 2001"])
    age = datetime.date.today() - datetime.date.fromisoformat(env.resolve_settings().chat_date)
    assert age.days in (0, 1)
    assert get_prompt_tokens(ladle.replace(env, chat_date="2001-02-03").resolve_settings()) == [2]
    assert ladle.replace(env, chat=False).resolve_settings().chat_date is None
    with pytest.raises(ladle.InputError, match='chat_date: got "03/02/2001"'):
        ladle.replace(env, chat_date="03/02/2001").with_data()

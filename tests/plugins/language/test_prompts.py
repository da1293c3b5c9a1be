import contextlib
import json

import chex
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ladle
from ladle_plugins.language.env import Text
from ladle_plugins.language.prompts import as_text
from ladle_plugins.language.rewards import echo
from tiny_models import add_tokenizer, save

TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}bot"


def read(model, prompts, **settings):
    return Text(model=model, prompts=prompts, rewards={"a": echo()}, **settings).with_data().table


def tokens(table, row):
    return [*table.context.tokens[row, : table.context.length[row]], table.opener[row]]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("saved.txt", b"\xef\xbb\xbf\r\napple bread\r\n\r\n  \r\nkey"),
        ("saved.JSONL", b'\xef\xbb\xbf{"Prompt": "apple bread"}\r\n\r\n{"prompt": "key", "id": 7}'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tiny, write, name, data):
    clean = read(tiny["gpt2"], write("apple bread\nkey\n", "clean.txt"))
    chex.assert_trees_all_equal(read(tiny["gpt2"], write(data, name)), clean)
    assert (tokens(clean, 0), tokens(clean, 1)) == ([1, 2], [11])


def test_text_prompts_keep_leading_and_trailing_whitespace(tiny, write):
    lines = ["    apple bread", "cloud door ", "\tkey"]
    table = read(tiny["gpt2"], write("\r\n".join(lines), "p.txt"))
    assert list(map(as_text, table.text)) == lines


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("q.csv", "prompt,answer\nWhat is 2+2?,4", r"is a \.csv file"),
        ("q.TSV", "What is 2+2?\t4", r"is a \.TSV file"),
        ("q.parquet", b"PAR1\x15\xff", r"is a \.parquet file"),
        ("q.txt", "Prompt\tCorrect answer\nWhat is 2+2?\t4", "header of a table"),
        ("q.txt", '"id";"question";"answer"\n1;What is 2+2?;4', "header of a table"),
        ("q.txt", '{"prompt": "What is 2+2?", "reference": "4"}', "a JSON object with a prompt"),
        ("q.txt", "What is 2+2?".encode("utf-16-le"), "NUL bytes"),
    ],
    ids=["csv", "tsv", "parquet", "tabs", "semicolons", "json_lines", "utf_16"],
)
def test_file_with_several_fields_is_not_read_as_text(tmp_path, write, name, data, message):
    model = add_tokenizer(save(tmp_path / "model", "gpt2"))
    with pytest.raises(ladle.InputError, match=message):
        read(model, write(data, name))


@pytest.mark.parametrize("line", ["Yes, well", "Prompt: apple, bread", '{"name": "Ada"}'])
def test_text_that_resembles_a_table_is_a_prompt(tmp_path, write, line):
    model = add_tokenizer(save(tmp_path / "model", "gpt2"))
    assert list(map(as_text, read(model, write(line, "p.txt")).text)) == [line]


def test_prompt_identity_ignores_padding_and_references(tiny, write):
    prompts = write("key\napple bread cloud\napple key", "train.txt")
    env = Text(model=tiny["gpt2"], prompts=prompts, rewards={"a": echo()}).with_data()
    suite = write('{"prompt": "apple key", "reference": "x"}\n{"prompt": "key apple"}', "s.jsonl")
    training_ids = env.identify_levels(env.list_levels())
    seen, held_out = env.identify_levels(env.read_levels(suite).levels)
    assert len(set(training_ids)) == 3
    assert seen == training_ids[2]
    assert held_out not in training_ids


def test_texts_and_references_survive_whole_and_a_tokenizer_never_cuts(tmp_path, write):
    model = add_tokenizer(save(tmp_path / "model", "t5"), "crêpe")
    rows = [{"prompt": "crêpe a b c d 🥞", "reference": "ü\0"}, {"prompt": "x"}]
    table = read(model, write("\n".join(map(json.dumps, rows)), "p.jsonl"))
    assert list(map(as_text, table.text)) == ["crêpe a b c d 🥞", "x"]
    assert list(map(as_text, table.reference)) == ["ü\0", ""]
    assert tokens(table, 0) == [2, 1, 1, 1, 1, 1, 0]


def test_a_chat_template_is_used_if_there_is_one(tmp_path, write):
    words = ("user", "system", "bot", "hi")
    model = add_tokenizer(
        save(tmp_path / "m", "llama"), *words, chat_template=TEMPLATE, eos_token="<end>"
    )
    talk = [{"role": "system", "content": "x"}, {"role": "user", "content": "hi"}]
    table = read(model, write(f'{{"prompt": "hi"}}\n{json.dumps({"prompt": talk})}', "p.jsonl"))
    assert (tokens(table, 0), tokens(table, 1)) == ([2, 5, 0, 4], [3, 1, 0, 2, 5, 0, 4])
    assert tokens(read(model, write("hi", "p.txt"), chat=False), 0) == [5]


def test_a_chat_template_cannot_reach_python(tmp_path, write):
    model = add_tokenizer(save(tmp_path / "m", "llama"), chat_template="{{ ''.__class__.__mro__ }}")
    with pytest.raises(ladle.InputError, match="unsafe"):
        read(model, write("hi", "p.txt"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", " \n\n", "p.txt: env: holds no prompts"),
        ("p.txt", "key\n" + "key " * 57, "line 2: env: has 57 tokens, .* room for 56"),
        ("p.txt", "key zebra", '"zebra" is not in the model'),
        ("p.jsonl", '{"prompt": "key"}\n{"prompt": ', "line 2: env: is not JSON"),
        ("p.jsonl", "[" * 100_000, "line 1: env: is not JSON"),
        ("p.jsonl", '"key"', "must be an object"),
        ("p.jsonl", '{"text": "key"}', 'needs a "prompt"'),
        ("p.jsonl", '{"prompt": " "}', "gives no tokens"),
        ("p.jsonl", '{"prompt": "key", "reference": 0}', '"reference" must be a string'),
        ("p.jsonl", '{"prompt": "key", "references": "a"}', 'Did you mean "reference"'),
        ("p.jsonl", '{"prompt": [{"role": "a", "content": "b"}]}', "no chat template"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_line(tiny, write, name, text, message):
    overrides = {"env.model": tiny["gpt2"], "env.prompts": write(text, name)}
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("language/toy_ppo", overrides))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.model": "./no/such/folder"}, 'env.model: "./no/such/folder" is no folder'),
        ({"env.rewards.b": "bleu"}, 'line 1: env: has no "reference"'),
        ({"env.rewards.echo": "none"}, "env.rewards: is empty"),
        ({"env.weights.ecko": 2}, 'env.weights.ecko: .* Did you mean "echo"'),
        ({"env.max_tokens": 32}, "env.max_tokens: must be below the model's 32"),
        ({"env.chat": True}, "env.chat: is true, but"),
        ({"eval.suites.default.path": "missing.txt"}, "missing.txt.*cannot be read"),
        ({"policy.pretrained": True}, r"has no model\.safetensors"),
        ({"policy.min_tokens": 9}, "policy.min_tokens: exceeds"),
        ({"rollout.epsilon": 0.1}, "policy: draws every token itself"),
        ({"policy.critic": "none"}, 'learner: needs "value"'),
        ({"learner": "grpo"}, "lanes_per_level to 2"),
        ({"rollout.mode": "stream"}, "rollout.mode: env needs one whole episode"),
        ({"rollout.num_updates": 2}, "rollout.num_updates: must be 1"),
        ({"reward.target_per_token": 1, "reward.target_per_sequence": 1}, "two targets"),
        ({"env": {"name": "maze"}, "eval.suites.default": "none"}, 'needs the environment "text"'),
    ],
    ids=str,
)
def test_a_bad_recipe_is_refused_before_compiling(overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("language/toy_ppo", overrides))


values = st.recursive(
    st.none() | st.integers() | st.text(st.characters(exclude_categories=()), max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["prompt", "reference", "role", "content"]), inner)
    ),
    max_leaves=5,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(values.map(json.dumps) | st.text(max_size=6), max_size=3))
def test_no_prompt_file_gives_a_traceback(tiny, write, lines):
    with contextlib.suppress(ladle.InputError):
        table = read(tiny["gpt2"], write("\n".join(lines), "p.jsonl"))
        assert 0 < len(table.opener) <= len(lines)

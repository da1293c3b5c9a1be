import pytest
import tomli
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ladle
from ladle.recipe.documents import parse_value
from ladle.recipe.loading import shipped_recipes
from ladle.recipe.writing import to_toml

PLAIN = '# é\nenv = "maze"\nscorer = "max_mc"\n[sampler]\nname = "plr"\npriority = "top_k"\n'


def fault(source, overrides=()):
    with pytest.raises(ladle.InputError) as caught:
        ladle.load_recipe(source, overrides)
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", " \n\n"),
        PLAIN.upper(),
        PLAIN.replace("max_mc", "MaxMC").replace("top_k", "Top-K"),
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(write, text):
    assert ladle.load_recipe(write(text, "é ü.toml")) == ladle.load_recipe(write(PLAIN))


def test_extends_merges_tables_and_finds_paths_from_the_file_that_holds_them(write, tmp_path):
    write('extends = "maze/plr"\neval.suites.mine = { name = "files", path = "a" }', "in/base.toml")
    recipe = ladle.load_recipe(write('extends = "in/base.toml"\n[sampler]\ncapacity = 7'))
    assert (recipe.sampler.capacity, recipe.learner.num_epochs) == (7, 5)
    assert recipe.eval.suites["mine"].path == tmp_path.resolve() / "in" / "a"


def test_naming_another_component_drops_the_old_settings_and_the_same_one_keeps_them():
    assert type(ladle.load_recipe("maze/accel", {"sampler": "random"}).sampler).__name__ == "Random"
    assert ladle.load_recipe("maze/accel", {"sampler": "PLR"}).sampler.mutator.num_edits == 5
    assert ladle.load_recipe("maze/dr", {"policy.memory.name": "gru"}).policy.memory.size == 64
    assert ladle.load_recipe("maze/accel", {"sampler.mutator": "none"}).sampler.mutator is None


def test_settings_without_a_name_belong_to_the_default_component(write):
    path = write('env = "maze"\n[learner.optimizer]\nb1 = 0.5')
    assert ladle.load_recipe(path, {"learner.optimizer": "adam"}).learner.optimizer.b1 == 0.5
    assert ladle.load_recipe(path, {"learner.optimizer": "lion"}).learner.optimizer.b1 == 0.9


def test_steps_and_iterations_replace_each_other():
    by_steps = ladle.load_recipe("maze/dr", {"run.steps": 8193})
    assert ladle.build(by_steps).parts.lengths[-1, 1] == 2
    again = ladle.load_recipe("maze/dr", [("run.steps", 1e6), ("run.iterations", 3)])
    assert (again.run.steps, again.run.iterations) == (None, 3)


def test_plugins_add_up_through_extends(write, toy_recipe):
    toy_recipe('env = "steady"')
    write("import ladle\n@ladle.hookimpl\ndef ladle_components():\n    return []", "more.py")
    recipe = ladle.load_recipe(write('extends = "recipe.toml"\nplugins = ["more.py"]', "b.toml"))
    assert [path.name for path in recipe.plugins] == ["toys.py", "more.py"]


def test_a_value_is_toml_or_else_a_bare_string():
    texts = ["1e-3", "true", "[1, 2]", "{ a = 1 }", "pvl", "a/b.txt", '"7"']
    assert list(map(parse_value, texts)) == [1e-3, True, [1, 2], {"a": 1}, "pvl", "a/b.txt", "7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[learner]\nlearning_rat = 1",
            'line 3: learner.learning_rat: unknown key. Did you mean "learning_rate"?',
        ),
        ('scorrer = "pvl"', 'line 2: scorrer: unknown key. Did you mean "scorer"?'),
        ('scorer = "pvll"', 'line 2: scorer: no scorer is called "pvll". Did you mean "pvl"?'),
        ('[sampler]\nmutator = "edits"', 'sampler.mutator: no mutator is called "edits". Did you'),
        ('[run]\nseed = "1"', 'line 3: run.seed: found "1", but expected a whole number.'),
        ("run.iterations = 1.5", "found 1.5, but expected a whole number."),
        ("run.iterations = true", "found true, but expected a whole number."),
        ("run.jit = 0", "found 0, but expected true or false."),
        ("learner.clip = nan", "found NaN, but expected a finite number."),
        ("policy.head_sizes = 64", "found 64, but expected a list (each a whole number)."),
        ("policy.head_sizes = [8, 0]", "[8, 0] is out of range. It must be at least 1."),
        ("learner.discount = 1.5", "1.5 is out of range. It must be at least 0 and at most 1."),
        ("learner.num_minibatches = 3e9", "It must be at most 2,147,483,647."),
        ('sampler.priority = "rnk"', 'unknown "rnk". Did you mean "rank"?'),
        ("scorer = 3", "found 3, but expected the name of a scorer, or a table."),
        ('scorer = "mix"', "scorer.weights: is missing. Set it to a list"),
        ("run = { steps = 9, iterations = 9 }", "sets both iterations and steps. Keep one."),
        ("run = { seed = 1, Seed = 2 }", "is set twice. Remove one."),
        ("\n[run\nseed = 1", "line 3: broken TOML"),
        ("run.seed = 1\nrun.seed = 2", "line 3: broken TOML"),
        ("a = " + "[" * 30 + "]" * 30, "nested deeper than the limit of 24"),
        ("a = " + "[" * 5000 + "]" * 5000, "broken TOML"),
        ("#" * 2**20, "larger than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_gives_the_file_the_place_and_the_fix(write, text, message):
    found = fault(write(f'extends = "maze/plr"\n{text}'))
    assert "recipe.toml" in found
    assert message in found


def test_several_faults_are_listed_together(write):
    path = write('extends = "maze/plr"\nscorer = "x"\nrun.seed = -1\nlearner.clipp = 1')
    lines = fault(path, {"env.width": "wide"}).splitlines()
    keys = sorted(line.split(": ")[1] for line in lines)
    assert keys == ["env.width", "learner.clipp", "run.seed", "scorer"]


def test_a_cycle_and_a_missing_recipe_are_refused(write):
    write('extends = "a.toml"', "b.toml")
    assert "line 1: extends: makes a cycle: a.toml -> b.toml -> a.toml" in fault(
        write('extends = "b.toml"', "a.toml")
    )
    assert 'Did you mean "maze/plr"?' in fault("maze/prl")
    assert "Save it as UTF-8" in fault(write(PLAIN.encode("utf-16")))


def paths(table, prefix=""):
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from paths(value, f"{prefix}{key}.")


KEYS = ["extends", "scorer.name", *paths(tomli.loads(to_toml(ladle.load_recipe("maze/accel"))))]
KEYS += [
    "start",
    "start.path",
    "sinks",
    "sinks.wandb",
    "sinks.x",
    "hosts",
    "hosts.count",
    "agents.a",
]
SWEPT = ["sweep", "sweep.cases", "sweep.cases.a", *(f"sweep.{key}" for key in KEYS)]
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "", "x"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_any_override_loads_and_round_trips_or_is_refused(write, overrides):
    try:
        recipe = ladle.load_recipe("maze/accel", overrides)
    except ladle.InputError as error:
        assert all(problem.where and problem.message for problem in error.problems)
    else:
        assert ladle.load_recipe(write(to_toml(recipe))) == recipe


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(SWEPT), VALUES | st.lists(VALUES)), max_size=3))
def test_any_sweep_loads_or_is_refused(overrides):
    try:
        recipe = ladle.load_recipe("maze/accel", overrides)
    except ladle.InputError as error:
        assert all(problem.where and problem.message for problem in error.problems)
    else:
        assert len({repr(variant.settings) for variant in recipe.sweep}) == len(recipe.sweep)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 1200), st.integers(0, 9), st.text(max_size=4))
def test_any_damage_to_a_recipe_is_read_or_refused_by_file(write, start, length, insert):
    text = shipped_recipes()["maze/dr"].read_text()
    try:
        recipe = ladle.load_recipe(write(text[:start] + insert + text[start + length :]))
    except ladle.InputError as error:
        assert all("recipe.toml" in problem.where for problem in error.problems)
    else:
        assert recipe.env.width == 13

import pytest

import ladle

BASE = 'extends = "maze/plr"\n[sweep]\n"run.seed" = [0, 1]\nscorer = ["MaxMC", "pvl"]\n'


def chosen(recipe):
    return [tuple(variant.settings.values()) for variant in recipe.sweep]


def test_every_combination_is_a_run_and_seeds_vary_fastest(write):
    recipe = ladle.load_recipe(write(BASE))
    assert chosen(recipe) == [("MaxMC", "0"), ("MaxMC", "1"), ("pvl", "0"), ("pvl", "1")]
    assert recipe.sweep[3].recipe == ladle.load_recipe("maze/plr", {"scorer": "pvl", "run.seed": 1})
    with pytest.raises(ladle.InputError, match="makes several runs"):
        ladle.build(recipe)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"run.seed": 7}, [("MaxMC",), ("pvl",)]),
        ({"scorer": "pvl"}, [("0",), ("1",)]),
        ({"sweep.scorer": "none", 'sweep."run.seed"': [5]}, [("5",)]),
        ({"sweep": {"run": {"seed": [5]}}}, [("MaxMC", "5"), ("pvl", "5")]),
        ({"sweep": "none"}, []),
    ],
)
def test_what_is_set_later_is_no_longer_swept(write, overrides, expected):
    assert chosen(ladle.load_recipe(write(BASE), overrides)) == expected


def test_cases_come_first_then_components_then_their_settings_and_then_overrides(write):
    text = """
    extends = "maze/plr"
    [sweep]
    learner.learning_rate = [0.5]
    learner.clip = [0.1]
    "sampler.capacity" = [10]
    sampler = ["sfl"]
    [sweep.cases.short]
    run.iterations = 3
    env.num_walls = 7
    """
    (only,) = ladle.load_recipe(write(text), {"env.num_walls": 9, "sampler.copies": 2}).sweep
    recipe = only.recipe
    assert (type(recipe.sampler).__name__, recipe.sampler.capacity) == ("SFL", 10)
    assert (recipe.run.iterations, recipe.env.num_walls, recipe.sampler.copies) == (3, 9, 2)
    assert (recipe.learner.learning_rate, recipe.learner.clip) == (0.5, 0.1)


def test_an_override_beats_a_case_wherever_it_stands(write):
    text = 'extends = "maze/plr"\n[sweep]\nrun.steps = [1, 99999]\ncases.a.learner.clip = 0.1'
    file, seeds, clip = write(text), ("sweep.run.seed", [0]), ("learner.clip", 0.5)
    child = write('extends = "recipe.toml"\nlearner.clip = 0.5', "child.toml")
    for source, overrides in [(file, [clip, seeds]), (file, [seeds, clip]), (child, [])]:
        (only,) = ladle.load_recipe(source, [*overrides, ("run.iterations", 3)]).sweep
        assert (only.recipe.learner.clip, only.recipe.run.iterations) == (0.5, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"learner.clip" = [0.1, -1]', r"line 5: learner.clip: -1 is out of range"),
        ('"learner.clip" = 0.1', r"line 5: sweep.learner.clip: must be a list"),
        ('"learner.clip" = []', "at least one value"),
        ('"learner.clap" = [1]', 'Did you mean "clip"'),
        ('"learner.clip" = [0.1, 0.1]', "lists a value twice"),
        ("run.seed = [2]", "is set twice"),
        ('plugins = [["x.py"]]', "plugins is the same for every run"),
        ("cases = [1]", r"must hold tables"),
        ('"a..b" = [1]', "is no path"),
        (f'"env.num_walls" = {list(range(2501))}', "10,004 runs, past the limit of 10,000.*walls"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_sweep_is_refused(write, line, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.load_recipe(write(BASE + line))

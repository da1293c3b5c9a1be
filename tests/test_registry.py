from importlib.metadata import EntryPoint

import pytest

import ladle
from ladle import registry

OFFER = """
import ladle

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("scorer", "{}", "{}")
"""


def test_a_name_that_two_plugins_claim_names_both(write):
    file = write(OFFER.format("PVL", "math:pi"), "twin.py")
    with pytest.raises(LookupError, match=r"(?=.*twin\.py)(?=.*curricula \(ladle\)).*both offer"):
        registry.Registry([file]).find("scorer", "pvl")


def test_a_broken_installed_plugin_spares_the_others_and_is_given_as_a_cause(monkeypatch):
    points = [EntryPoint("broken", "no_such_module", "ladle"), *registry._entry_points()]
    monkeypatch.setattr(registry, "_entry_points", lambda: points)
    assert registry.Registry().find("scorer", "MaxMC").name == "max_mc"
    with pytest.raises(LookupError, match="broken failed to load: ModuleNotFoundError"):
        registry.Registry().find("scorer", "from_broken")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("no_such_module:Thing", "failed to import: ModuleNotFoundError"),
        ("math:pi", "not a component"),
    ],
)
def test_a_target_is_imported_only_when_it_is_used(write, target, message):
    found = registry.Registry([write(OFFER.format("lazy", target), "lazy.py")])
    assert found.find("scorer", "lazy").target == target
    with pytest.raises(LookupError, match=message):
        found.load("scorer", "lazy")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0\n", r"ZeroDivisionError.*line 2"),
        ("raise SystemExit(4)\n", "SystemExit: 4"),
        ("def (:\n", "SyntaxError.*line 1"),
        ("x = 1\n", "needs a function ladle_components"),
        (OFFER.replace("ladle_components", "ladle_component"), "unknown hook"),
    ],
)
def test_a_faulty_local_plugin_is_named_with_its_cause(write, source, message):
    with pytest.raises(ladle.InputError, match=rf"mine\.py.*{message}"):
        registry.Registry([write(source, "mine.py")])

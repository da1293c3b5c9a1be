"""Conformance checks for components: `ladle.testing.check(MyScorer())`."""

from ladle.testing.conformance import check
from ladle.testing.fakes import Corridor, Duel

__all__ = ["Corridor", "Duel", "check"]

"""What pruning remembers of one conversation."""

from typing import NamedTuple


class Pruning(NamedTuple):
    active: bool = False
    forced: bool = False  # by the window or `tools.max`, and not because it pays
    varies: bool = False  # the opening list has tools picked for this run alone
    spent: float = 0.0  # what the breaks from growing the list have cost, in fresh tokens
    chosen: tuple[str, ...] = ()  # by the newest step's `tool_choice`
    found: tuple[str, ...] = ()  # by the model's searches

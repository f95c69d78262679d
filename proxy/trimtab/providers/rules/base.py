"""What a cache rule is, and what it is told of the prompt that was last sent."""

from typing import NamedTuple, Protocol


class Cached(NamedTuple):
    """Each place is a count of leading messages."""

    system: int = 0  # the end of the opening system messages
    anchor: int = 0  # the end of the part that we keep a breakpoint on; 0 if there is none
    requests: tuple[int, ...] = ()  # where the latest requests ended, the newest last


class CacheRule(Protocol):
    name: str
    breakpoint_key: str  # the field that asks for an entry; empty if there is none

    def reach(self, cached: Cached, edit: int) -> int:
        """How many leading messages the cache still serves after message number `edit` has changed."""

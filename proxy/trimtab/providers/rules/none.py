"""No cache: every token costs the same on every request, so an edit costs nothing."""

from trimtab.providers.rules.base import Cached


class NoCache:
    name = "none"
    breakpoint_key = ""

    def reach(self, cached: Cached, edit: int) -> int:
        return 0

"""Anthropic's rule: an entry is written only at a breakpoint, and a request looks 20 blocks back from each."""

from trimtab.providers.rules.base import Cached


class Marks:
    """Earlier requests' entries may have expired, since reading a longer one need not renew them."""

    name = "marks"
    breakpoint_key = "cache_control"

    def reach(self, cached: Cached, edit: int) -> int:
        return max(place for place in (0, cached.system, cached.anchor) if place <= edit)

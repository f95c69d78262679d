"""OpenAI's rule from GPT-5.6: an entry is written at each request's end and at each breakpoint."""

from trimtab.providers.rules.base import Cached

# The provider looks at the last 20 ends of user messages and results. One request may add two.
REQUESTS_IN_REACH = 10


class MessageEnds:
    name = "message_ends"
    breakpoint_key = "prompt_cache_breakpoint"

    def reach(self, cached: Cached, edit: int) -> int:
        places = (0, cached.system, cached.anchor, *cached.requests[-REQUESTS_IN_REACH:])
        return max(place for place in places if place <= edit)

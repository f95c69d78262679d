"""How large a prompt may be. It may pass the budget and take from the reply's room, but never pass the window."""

from typing import NamedTuple

# Two floors, not measured. The history always has this share of the window that the fixed parts leave, whatever the
# reply asks for, and this many tokens beside a budget that the fixed parts use up.
HISTORY_SHARE = 0.4
WORKING_ROOM_TOKENS = 256
# The low watermark, as a share of the room beside the fixed parts. A forced break goes well down, so that many steps
# pass before the next. On 321 steps of coding runs in 7,000 tokens, 0.7 took 18% more prefill, and 0.4 hid what 1.3%
# more steps quoted.
LOW_WATERMARK = 0.55
# No step is collapsed if clearing gets this far down. On the same steps, 1.0 made 35% more breaks.
HIGH_WATERMARK = 0.8


class Limits(NamedTuple):
    """In tokens by our count. None is no limit."""

    soft: int | None = None  # leaves the reply all the room that it wants
    hard: int | None = None  # past this, the request is refused
    budget: int | None = None  # the policy's

    def less(self, tokens: int) -> "Limits":
        """What is left of the window beside so many tokens."""
        if self.soft is None or self.hard is None:
            return self
        return self._replace(soft=self.soft - tokens, hard=self.hard - tokens)

    def of_window(self, fixed: int) -> int | None:
        """The size that the window allows. Large fixed parts take from the reply's room."""
        if self.soft is None or self.hard is None:
            return None
        return max(self.soft, min(self.hard, fixed + int(HISTORY_SHARE * (self.hard - fixed))))

    def beside(self, briefing: int, tools: int) -> int | None:
        """The size to fit in, by the window and the budget. A budget that the fixed parts use up is stretched."""
        window, budget = self.of_window(briefing + tools), self.budget
        if budget is None:
            return window
        if briefing + min(WORKING_ROOM_TOKENS, budget // 8) > budget:
            budget = briefing + tools + max(budget // 2, WORKING_ROOM_TOKENS)
        return budget if window is None else min(budget, window)

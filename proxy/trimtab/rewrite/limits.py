"""How large a prompt may be. It may pass the budget and take from the reply's room, but never pass the window."""

from typing import NamedTuple

# Two floors, not measured. The history always has this share of the window that the fixed parts leave, whatever the
# reply asks for, and this many tokens beside a budget that the fixed parts use up.
HISTORY_SHARE = 0.4
WORKING_ROOM_TOKENS = 256
# Shares of the room beside the fixed parts. A forced break goes well down, so that many steps pass before the next.
# On 321 steps of coding runs in 7,000 tokens, 0.7 took 18% more prefill, and 0.4 hid what 1.3% more steps quoted.
TARGET_SHARE = 0.55
# No step is collapsed if clearing gets this far down. On the same steps, 1.0 made 35% more breaks.
ENOUGH_SHARE = 0.8


class Limits(NamedTuple):
    """The sizes that one step must respect, in tokens by our count."""

    with_reply: int | None  # leaves the reply all the room that it wants
    slack: int  # how much of that room we may take before we must refuse
    budget: int | None

    @property
    def wall(self) -> int | None:
        """The size past which the request is refused."""
        return None if self.with_reply is None else self.with_reply + self.slack

    def of_window(self, fixed: int) -> int | None:
        """The size that the window allows. Large fixed parts take from the reply's room."""
        if self.with_reply is None:
            return None
        wall = self.with_reply + self.slack
        return max(self.with_reply, min(wall, fixed + int(HISTORY_SHARE * (wall - fixed))))

    def beside(self, briefing: int, tools: int) -> int | None:
        """The size to fit in, by the window and the budget. A budget that the fixed parts use up is stretched."""
        window, budget = self.of_window(briefing + tools), self.budget
        if budget is None:
            return window
        if briefing + min(WORKING_ROOM_TOKENS, budget // 8) > budget:
            budget = briefing + tools + max(budget // 2, WORKING_ROOM_TOKENS)
        return budget if window is None else min(budget, window)

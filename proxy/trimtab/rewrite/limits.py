"""How large a prompt may be. The budget and the reply's room are wishes; only the window is a wall."""

from typing import NamedTuple

# Of the window that the fixed parts leave, the history may always have this much, whatever the reply asks for.
HISTORY_SHARE = 0.4
WORKING_ROOM_TOKENS = 256
# Shares of the room beside the fixed parts. A forced break goes well down, so that many steps pass before the next.
TARGET_SHARE = 0.55
ENOUGH_SHARE = 0.8


class Limits(NamedTuple):
    """By our count."""

    with_reply: int | None  # leaves the reply all the room that it wants
    slack: int  # how much of that room we may take before we must refuse
    budget: int | None

    @property
    def wall(self) -> int | None:
        return None if self.with_reply is None else self.with_reply + self.slack

    def of_window(self, fixed: int) -> int | None:
        if self.with_reply is None:
            return None
        wall = self.with_reply + self.slack
        return max(self.with_reply, min(wall, fixed + int(HISTORY_SHARE * (wall - fixed))))

    def beside(self, briefing: int, tools: int) -> int | None:
        """The size to fit in. Where the fixed parts use up a wish, the agent still needs room to work in."""
        window, budget = self.of_window(briefing + tools), self.budget
        if budget is None:
            return window
        if briefing + min(WORKING_ROOM_TOKENS, budget // 8) > budget:
            budget = briefing + tools + max(budget // 2, WORKING_ROOM_TOKENS)
        return budget if window is None else min(budget, window)

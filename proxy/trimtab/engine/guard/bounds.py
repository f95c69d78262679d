"""How much of the window a prompt may take."""

from dataclasses import dataclass
from itertools import takewhile

from trimtab.conversation.model import Conversation, Role
from trimtab.policy.schema import GuardPolicy
from trimtab.upstream.profile import ModelProfile

LARGEST_DEFAULT_RESERVE = 4096
SMALLEST_RESERVE = 128
SMALLEST_GROWN_WINDOW = 8192
WINDOW_STEP = 1024


@dataclass(frozen=True, slots=True)
class Bounds:
    """In the model's own tokens."""

    window: int
    reserve: int  # what we keep free for the reply
    least_reserve: int  # what must be free, or we refuse

    @property
    def soft(self) -> int:
        """The largest prompt that leaves the reply all the room that it wants."""
        return self.window - self.reserve

    @property
    def hard(self) -> int:
        """The largest prompt that is not refused."""
        return self.window - self.least_reserve


def window_of(guard: GuardPolicy, profile: ModelProfile, growing: bool) -> int | None:
    """A configured window never exceeds the server's: the server would cut what we let through."""
    if guard.window == "off":
        return None
    real = max(profile.maximum or 0, profile.window or 0) if growing else profile.window
    return min(filter(None, (real, None if guard.window == "auto" else guard.window)), default=None)


def bounds_in(window: int, guard: GuardPolicy, allowance: int | None) -> Bounds:
    if isinstance(guard.reserve, int):
        reserve = min(guard.reserve, window // 2) if guard.reserve >= window else guard.reserve
        return Bounds(window, reserve, reserve)
    reserve = min(window // 8, LARGEST_DEFAULT_RESERVE)
    if allowance and allowance > 0:
        # An allowance over half the window is a client's way of saying "no limit".
        reserve = allowance if allowance <= window // 2 else window // 4
    least = min(reserve, window // 8, SMALLEST_RESERVE)
    return Bounds(window, reserve, min(reserve, window // 8) if guard.on_overflow == "refuse" else least)


def needed_window(tokens: int, guard: GuardPolicy, allowance: int | None) -> int:
    """The least multiple of `WINDOW_STEP` that holds a prompt with the usual room for a reply."""
    window = (tokens // WINDOW_STEP + 1) * WINDOW_STEP
    while bounds_in(window, guard, None).soft < tokens or bounds_in(window, guard, allowance).hard < tokens:
        window += WINDOW_STEP
    return window


def workable_window(advised: int, conversation: Conversation) -> int:
    """Doubles an advised window until the system prompt and tools leave half of it: else every result would be cut."""
    opening = takewhile(lambda message: message.role is Role.SYSTEM, conversation.messages)
    fixed = conversation.toolset.tokens + sum(message.tokens for message in opening)
    while advised < 2 * fixed:
        advised *= 2
    return advised


def grown_window(current: int, largest: int, tokens: int, guard: GuardPolicy, allowance: int | None) -> int:
    """Each change reloads the model, so the window doubles, and never shrinks."""
    window = current
    while window < largest and bounds_in(window, guard, allowance).soft < tokens:
        window = min(max(1 << window.bit_length(), SMALLEST_GROWN_WINDOW), largest)
    return window

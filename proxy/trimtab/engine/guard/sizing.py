"""The arithmetic of one request's window, in the model's tokens and in ours. It does no I/O."""

import math
from collections.abc import Mapping
from dataclasses import replace

from trimtab.conversation.model import Message, Prompt, Role
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError
from trimtab.engine.guard.calibration import BLIND_MARGIN, Calibration
from trimtab.engine.guard.refusal import budget_remedy, refusal, window_remedy
from trimtab.engine.guard.room import Room, grown_window, needed_window, room_in, window_of, workable_window
from trimtab.policy.schema import Policy
from trimtab.upstream.profile import ModelProfile

# An upstream that reported an overflow proved our count low, by how much we cannot always tell.
RETRY_SHARE = 0.75
# A rerun with more room is worth its time only past this.
WORTH_A_RERUN = 1.05


class Sizing:
    def __init__(
        self,
        request: ChatRequest,
        sets_window: bool,
        policy: Policy,
        profile: ModelProfile,
        calibration: Calibration,
        told_window: int | None,
    ) -> None:
        """`told_window`: the one that an earlier overflow error named."""
        self._request, self.profile, self.calibration = request, profile, calibration
        self._guard, self._budget = policy.guard, policy.budget.max_tokens
        self.may_grow = self._guard.on_overflow == "grow" and sets_window and profile.truncates
        self.declared_window = window_of(self._guard, profile, self.may_grow)
        # A local server tells its window afresh, so an old error of its own says nothing.
        self._told = None if profile.window or self._guard.window == "off" else told_window
        self._room = self._room_in(min(filter(None, (self.declared_window, self._told)), default=None))
        # Whether the upstream itself will tell us of an overflow. If so, only it refuses a prompt that may fit.
        self._tells = not profile.truncates or sets_window
        self.prompt: Prompt | None = None  # the latest that was written
        self.counted = False  # the upstream has counted this prompt
        self.grown = 0  # the window that the model was grown to
        self._rechecked = False
        self._ceiling: int | None = None  # by our count, after an overflow

    @property
    def window(self) -> int | None:
        """In force now; under `grow`, the room is that of the largest window that we may ask for."""
        if self._room is None:
            return None
        return min(max(self.grown, self.profile.window or 0), self._room.window) if self.may_grow else self._room.window

    @property
    def ratio(self) -> float:
        return self.expected(100_000) / 100_000

    def expected(self, estimated: int) -> int:
        return self.calibration.expected(estimated)

    def limit(self) -> int | None:
        """What the fold must fit in, by our count."""
        if self._guard.on_overflow == "refuse":
            return None
        room = self._room_to_fit()
        limits = [self._ceiling, room and self._capacity(room.wanted)]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def slack(self, limit: int | None) -> int:
        """How far past `limit` a prompt may go, at the cost of the reply's room and of a margin that we can spare."""
        if limit is None or (room := self._room_to_fit()) is None:
            return 0
        trusting = self._tells and not self.counted
        wall = int(room.most / self.ratio) if trusting else self._capacity(room.most)
        return max(min(wall, self._ceiling or wall) - limit, 0)

    def leaves_to_upstream(self, estimated: int) -> bool:
        """A prompt that may not fit must forbid Ollama to cut it, even if nothing else in the request changes."""
        if self._room is None or not (self.profile.truncates and self._tells):
            return False
        return self._safe(estimated) > self._room.window

    def better_limit(self, limit: int | None, estimated: int, tokens: int, exact: bool, was_cut: bool) -> int | None:
        """A limit to fold with again, now that the upstream has counted; None if this prompt will do."""
        if limit is None or self._room is None or not self.counted:
            return None
        now = self.limit() or limit
        if tokens > self._room.wanted and estimated <= limit:
            return int(min(estimated * self._room.wanted / tokens * 0.97, now))
        if tokens > self._room.most:
            # The count has corrected the slack. One more fold shows whether anything can still go.
            again, self._rechecked = not self._rechecked, True
            return now if again else None
        return now if was_cut and exact and now > limit * WORTH_A_RERUN else None

    def admits(self, estimated: int, tokens: int, exact: bool) -> bool:
        budget = self._budget
        if self._guard.on_overflow == "refuse" and budget is not None and estimated > budget:
            return False
        if self._room is None:
            return True
        if not exact and not self.profile.truncates:
            return tokens <= self._room.most or self._least(estimated, tokens) <= self._room.most
        if exact or self._tells:
            return tokens <= self._room.most
        return max(tokens, self._safe(estimated)) <= self._room.window and tokens <= self._room.most

    def refusal(self, estimated: int, tokens: int, layers: Mapping[str, int]) -> ProxyError:
        budget = self._budget
        if budget is not None and estimated > budget and (self._room is None or tokens <= self._room.most):
            return refusal(Room(budget, 0, 0), estimated, layers, budget_remedy(estimated), "budget")
        assert self._room
        scaled = {layer: round(size * tokens / max(estimated, 1)) for layer, size in layers.items()}
        margin = self._safe(estimated) - tokens if tokens <= self._room.most else 0
        safe = tokens + margin if self._tells or self.counted else max(tokens, self._safe(estimated))
        needed = needed_window(safe, self._guard, self._request.reply_allowance)
        offered = self._told or (self.profile.maximum if self.may_grow else self.profile.window)
        remedy = window_remedy(needed, self._guard, self.profile, offered)
        return refusal(self._room, tokens, scaled, remedy, margin=margin)

    def is_worth_counting(self, estimated: int) -> bool:
        """Far from the limit, only a server that would cut in silence is worth asking."""
        room, profile = self._room, self.profile
        return room is not None and profile.local and (profile.truncates or 3 * estimated > room.window)

    def larger_window(self, estimated: int, tokens: int, exact: bool) -> int | None:
        """The window to grow to, if this prompt needs one."""
        if self._room is None or not self.may_grow or not self.admits(estimated, tokens, exact):
            return None
        needed, current = tokens if exact else max(tokens, self._safe(estimated)), self.window or 0
        window = grown_window(current, self._room.window, needed, self._guard, self._request.reply_allowance)
        return window if window > current else None

    def overrides(self, estimated: int, tokens: int, exact: bool, changed: bool) -> Overrides:
        overrides = Overrides()
        if self._room is None:
            return overrides
        needed = tokens if exact else max(tokens, self._safe(estimated))
        if self.may_grow and (self.window or 0) > (self.profile.window or 0):
            overrides = replace(overrides, num_ctx=self.window)
        allowance, left = self._request.reply_allowance, max((self.window or 0) - needed, self._room.least_reserve)
        # Some servers refuse an allowance that the window cannot hold, and Ollama drops the prompt's start to meet it.
        meant = self.profile.truncates and 2 * (allowance or 0) <= (self.window or 0)
        if (
            allowance
            and allowance > left
            and (changed or meant or self.profile.reply_counts or self._ceiling is not None)
        ):
            overrides = replace(overrides, reply_allowance=left)
        return overrides

    def was_whole(self, estimated: int, reported: int) -> bool:
        """Ollama drops just enough messages to fit, so a prompt that it cut is within one message of the window."""
        window, earlier = self.window or 0, self._request.conversation.messages[:-1]
        if 2 * max(estimated, reported) <= window:
            return True
        # Judged by length, which spares the event loop a count of the whole history.
        sizes = (
            len(m.text) + sum(len(call.arguments) for call in m.calls) for m in earlier if m.role is not Role.SYSTEM
        )
        return reported + max(sizes, default=0) // 2 + 16 < window and 4 * reported >= 3 * estimated

    def overflowed(self, estimated: int, window: int | None) -> None:
        """Lowers the limit after the upstream refused a prompt of this size, perhaps naming its window."""
        if window:
            self._told = window
            self._room = self._room_in(min(window, self._room.window) if self._room else window)
        allowance = self._request.reply_allowance or 0
        reply_is_to_blame = (
            not self.profile.truncates and self._room and self.expected(estimated) + allowance > self._room.window
        )
        self._ceiling = max(estimated, self.limit() or 0) if reply_is_to_blame else int(estimated * RETRY_SHARE)

    def _room_to_fit(self) -> Room | None:
        """That of the advised window, if there is one. Only `_room` is a reason to refuse."""
        if not self.profile.advised or self._guard.on_overflow == "grow":
            return self._room
        advised = workable_window(self.profile.advised, self._request.conversation)
        return self._room_in(min(advised, self._room.window) if self._room else advised)

    def _room_in(self, window: int | None) -> Room | None:
        return room_in(window, self._guard, self._request.reply_allowance) if window else None

    def _capacity(self, tokens: int) -> int:
        return self.calibration.capacity(tokens)

    def _least(self, estimated: int, tokens: int) -> int:
        """The fewest tokens that this prompt may well have. Up to there, a server that never cuts is the judge.

        The sizes of media and thinking are guesses, and a ratio was learned on other text than this.
        """
        assert self._room
        text = min(_text_tokens(self.prompt), estimated) if self.prompt else estimated
        if self.counted:
            return tokens - (estimated - text)
        # Nothing shows that the server enforces a window that only the policy names, so there the doubt is bounded.
        enforced = self._room.window in (self._told, self.profile.window)
        ratio = self.calibration.ratio
        return round(text * max(min(ratio, 1), 0 if enforced else ratio / BLIND_MARGIN))

    def _safe(self, estimated: int) -> int:
        """The most that the model may count for this estimate."""
        assert self._room
        return math.ceil(estimated * self._room.window / max(self._capacity(self._room.window), 1))


def _text_tokens(prompt: Prompt) -> int:
    messages = (entry.message for entry in prompt.entries)
    texts = (Message(m.role, m.text, m.calls) if m.media or m.opaque or m.reasoning else m for m in messages)
    return sum(text.tokens for text in texts) + sum(offer.tool.tokens for offer in prompt.offers)

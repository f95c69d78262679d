"""The arithmetic of one request's window, in the model's tokens and in ours. It does no I/O."""

import math
from collections.abc import Mapping
from dataclasses import replace

from trimtab.conversation.model import Message, Prompt, Role
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError
from trimtab.engine.guard.bounds import Bounds, bounds_in, grown_window, needed_window, window_of, workable_window
from trimtab.engine.guard.calibration import BLIND_MARGIN, PROVEN_MARGIN, Calibration
from trimtab.engine.guard.refusal import budget_remedy, refusal, window_remedy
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
        named_window: int | None,
    ) -> None:
        """`named_window`: the one that an earlier overflow error named."""
        self._request, self.profile, self.calibration = request, profile, calibration
        self._guard, self._budget = policy.guard, policy.budget.max_tokens
        self.may_grow = self._guard.on_overflow == "grow" and sets_window and profile.truncates
        self.declared_window = window_of(self._guard, profile, self.may_grow)
        # A local server tells its window afresh, so an old error of its own says nothing.
        self._named_window = None if profile.window or self._guard.window == "off" else named_window
        self._bounds = self._bounds_in(min(filter(None, (self.declared_window, self._named_window)), default=None))
        # If the upstream reports an overflow itself, only it refuses a prompt that may fit.
        self._reports_overflow = not profile.truncates or sets_window
        self.prompt: Prompt | None = None  # the latest that was written
        self.counted = False  # the upstream has counted this prompt
        self.grown = 0  # the window that the model was grown to
        self._rechecked = False
        self._retry_limit: int | None = None  # by our count, after an overflow

    @property
    def window(self) -> int | None:
        """In force now; under `grow`, the bounds are those of the largest window that we may ask for."""
        if self._bounds is None:
            return None
        return (
            min(max(self.grown, self.profile.window or 0), self._bounds.window)
            if self.may_grow
            else self._bounds.window
        )

    @property
    def ratio(self) -> float:
        return self.expected(100_000) / 100_000

    def expected(self, estimated: int) -> int:
        return self.calibration.expected(estimated)

    def soft_limit(self) -> int | None:
        """What a prompt should fit in, by our count. It leaves the reply all the room that it wants."""
        if self._guard.on_overflow == "refuse":
            return None
        bounds = self._bounds_to_fit()
        limits = [self._retry_limit, bounds and self._largest_estimate(bounds.soft)]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def hard_limit(self, soft: int) -> int:
        """The most that a prompt may take, at the cost of the reply's room and of a margin that we can spare."""
        if (bounds := self._bounds_to_fit()) is None:
            return soft
        needs_margin = self.counted or not self._reports_overflow
        hard = self._largest_estimate(bounds.hard) if needs_margin else int(bounds.hard / self.ratio)
        return max(min(hard, self._retry_limit or hard), soft)

    def leaves_to_upstream(self, estimated: int) -> bool:
        """A prompt that may not fit must forbid Ollama to cut it, even if nothing else in the request changes."""
        if self._bounds is None or not (self.profile.truncates and self._reports_overflow):
            return False
        return self._safe(estimated) > self._bounds.window

    def better_limit(self, limit: int | None, estimated: int, tokens: int, exact: bool, was_cut: bool) -> int | None:
        """A soft limit to decide with again, now that the upstream has counted; None if this prompt will do."""
        if limit is None or self._bounds is None or not self.counted:
            return None
        now = self.soft_limit() or limit
        if tokens > self._bounds.soft and estimated <= limit:
            return int(min(estimated * self._bounds.soft / tokens / PROVEN_MARGIN, now))
        if tokens > self._bounds.hard:
            # The count has corrected the hard limit. One more pass shows whether anything can still go.
            again, self._rechecked = not self._rechecked, True
            return now if again else None
        return now if was_cut and exact and now > limit * WORTH_A_RERUN else None

    def admits(self, estimated: int, tokens: int, exact: bool) -> bool:
        budget = self._budget
        if self._guard.on_overflow == "refuse" and budget is not None and estimated > budget:
            return False
        if self._bounds is None:
            return True
        if not exact and not self.profile.truncates:
            return tokens <= self._bounds.hard or self._least(estimated, tokens) <= self._bounds.hard
        if exact or self._reports_overflow:
            return tokens <= self._bounds.hard
        return max(tokens, self._safe(estimated)) <= self._bounds.window and tokens <= self._bounds.hard

    def refusal(self, estimated: int, tokens: int, layers: Mapping[str, int]) -> ProxyError:
        budget = self._budget
        if budget is not None and estimated > budget and (self._bounds is None or tokens <= self._bounds.hard):
            return refusal(Bounds(budget, 0, 0), estimated, layers, budget_remedy(estimated), "budget")
        assert self._bounds
        scaled = {layer: round(size * tokens / max(estimated, 1)) for layer, size in layers.items()}
        margin = self._safe(estimated) - tokens if tokens <= self._bounds.hard else 0
        safe = tokens + margin if self._reports_overflow or self.counted else max(tokens, self._safe(estimated))
        needed = needed_window(safe, self._guard, self._request.reply_allowance)
        offered = self._named_window or (self.profile.maximum if self.may_grow else self.profile.window)
        remedy = window_remedy(needed, self._guard, self.profile, offered)
        return refusal(self._bounds, tokens, scaled, remedy, margin=margin)

    def is_worth_counting(self, estimated: int) -> bool:
        """Far from the limit, only a server that would cut in silence is worth asking."""
        bounds, profile = self._bounds, self.profile
        return bounds is not None and profile.local and (profile.truncates or 3 * estimated > bounds.window)

    def larger_window(self, estimated: int, tokens: int, exact: bool) -> int | None:
        """The window to grow to, if this prompt needs one."""
        if self._bounds is None or not self.may_grow or not self.admits(estimated, tokens, exact):
            return None
        needed, current = tokens if exact else max(tokens, self._safe(estimated)), self.window or 0
        window = grown_window(current, self._bounds.window, needed, self._guard, self._request.reply_allowance)
        return window if window > current else None

    def overrides(self, estimated: int, tokens: int, exact: bool, changed: bool) -> Overrides:
        overrides = Overrides()
        if self._bounds is None:
            return overrides
        needed = tokens if exact else max(tokens, self._safe(estimated))
        if self.may_grow and (self.window or 0) > (self.profile.window or 0):
            overrides = replace(overrides, num_ctx=self.window)
        allowance, left = self._request.reply_allowance, max((self.window or 0) - needed, self._bounds.least_reserve)
        # Some servers refuse an allowance that the window cannot hold, and Ollama drops the prompt's start to meet it.
        meant = self.profile.truncates and 2 * (allowance or 0) <= (self.window or 0)
        if (
            allowance
            and allowance > left
            and (changed or meant or self.profile.reply_counts or self._retry_limit is not None)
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
            self._named_window = window
            self._bounds = self._bounds_in(min(window, self._bounds.window) if self._bounds else window)
        allowance = self._request.reply_allowance or 0
        reply_is_to_blame = (
            not self.profile.truncates and self._bounds and self.expected(estimated) + allowance > self._bounds.window
        )
        self._retry_limit = (
            max(estimated, self.soft_limit() or 0) if reply_is_to_blame else int(estimated * RETRY_SHARE)
        )

    def _bounds_to_fit(self) -> Bounds | None:
        """Those of the advised window, if there is one. Only `_bounds` give a reason to refuse."""
        if not self.profile.advised or self._guard.on_overflow == "grow":
            return self._bounds
        advised = workable_window(self.profile.advised, self._request.conversation)
        return self._bounds_in(min(advised, self._bounds.window) if self._bounds else advised)

    def _bounds_in(self, window: int | None) -> Bounds | None:
        return bounds_in(window, self._guard, self._request.reply_allowance) if window else None

    def _largest_estimate(self, tokens: int) -> int:
        return self.calibration.largest_estimate(tokens)

    def _least(self, estimated: int, tokens: int) -> int:
        """The fewest tokens that this prompt may well have. Up to there, a server that never cuts is the judge.

        The sizes of media and thinking are guesses, and a ratio was learned on other text than this.
        """
        assert self._bounds
        text = min(_text_tokens(self.prompt), estimated) if self.prompt else estimated
        if self.counted:
            return tokens - (estimated - text)
        # The server may not enforce a window that only the policy names, so there the guess stays near the ratio.
        enforced = self._bounds.window in (self._named_window, self.profile.window)
        ratio = self.calibration.ratio
        return round(text * max(min(ratio, 1), 0 if enforced else ratio / BLIND_MARGIN))

    def _safe(self, estimated: int) -> int:
        """The most that the model may count for this estimate."""
        assert self._bounds
        return math.ceil(estimated * self._bounds.window / max(self._largest_estimate(self._bounds.window), 1))


def _text_tokens(prompt: Prompt) -> int:
    messages = (entry.message for entry in prompt.entries)
    texts = (Message(m.role, m.text, m.calls) if m.media or m.opaque or m.reasoning else m for m in messages)
    return sum(text.tokens for text in texts) + sum(offer.tool.tokens for offer in prompt.offers)

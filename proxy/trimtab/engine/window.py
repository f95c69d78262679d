"""One request's window: what the upstream and the policy say of it, in the model's tokens and in ours."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

from trimtab.conversation.model import Prompt, Role
from trimtab.dialects.base import Overrides, ProxyError, Usage
from trimtab.dialects.overflow import Overflow
from trimtab.engine.growth import read_grown_window, write_grown_window
from trimtab.engine.job import Job
from trimtab.engine.room import Room, grown_window, refusal, room_in, window_of
from trimtab.upstream.profile import ModelProfile

# An upstream that reported an overflow proved our count low, by how much we cannot always tell.
RETRY_SHARE = 0.75
# A rerun with more room is worth its time only past this.
WORTH_A_RERUN = 1.05
# A window that an error named may belong to one key's plan, or change with the next deployment.
TOLD_WINDOW_SECONDS = 3600


class Sizing:
    def __init__(self, job: Job, profile: ModelProfile) -> None:
        self._job, self.profile = job, profile
        self._guard, self._model, self._calibration = job.policy.guard, job.request.model, job.backend.calibration
        self._growing = self._guard.on_overflow == "grow" and job.dialect.sets_window and profile.truncates
        self.declared_window = window_of(self._guard, profile, self._growing)
        told, until = job.backend.told_windows.get((job.caller.team.name, self._model)) or (None, 0.0)
        # A local server tells its window afresh, so an old error of its own says nothing.
        windows = (
            self.declared_window,
            None if profile.window or self._guard.window == "off" or until < time.monotonic() else told,
        )
        self._room = self._room_in(min(filter(None, windows), default=None))
        # Whether the upstream itself will tell us of an overflow. If so, only it refuses a prompt that may fit.
        self._tells = not profile.truncates or job.dialect.sets_window
        self._counted = self._rechecked = False
        self._grown = 0
        self._ceiling: int | None = None  # by our count, after an overflow
        self.grew = False

    @classmethod
    async def of(cls, job: Job) -> "Sizing":
        profile = ModelProfile()
        with job.failing_open("window"):
            server = job.backend.server
            if job.policy.guard.window != "off":
                profile = await server.profile(job.request, job.dialect.sets_window, job.caller.auth)
            else:
                profile = ModelProfile(local=await server.kind(job.caller.auth) not in ("other", None))
        sizing = cls(job, profile)
        if sizing._growing and not job.dry:
            sizing._grown = await read_grown_window(job)
        return sizing

    @property
    def window(self) -> int | None:
        """In force now; under `grow`, the room is that of the largest window that we may ask for."""
        if self._room is None:
            return None
        return (
            min(max(self._grown, self.profile.window or 0), self._room.window) if self._growing else self._room.window
        )

    @property
    def ratio(self) -> float:
        return self.expected(100_000) / 100_000

    def expected(self, estimated: int) -> int:
        return self._calibration.expected(self._model, estimated)

    def limit(self) -> int | None:
        """What the fold must fit in, by our count."""
        if self._guard.on_overflow == "refuse":
            return None
        limits = [self._ceiling, self._room and self._capacity(self._room.wanted)]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def slack(self, limit: int | None) -> int:
        """How far past `limit` a prompt may go, at the cost of the reply's room and of a margin that we can spare."""
        if limit is None or self._room is None:
            return 0
        trusting = self._tells and not self._counted
        wall = int(self._room.most / self.ratio) if trusting else self._capacity(self._room.most)
        return max(min(wall, self._ceiling or wall) - limit, 0)

    def leaves_to_upstream(self, estimated: int) -> bool:
        """A prompt that may not fit must forbid Ollama to cut it, even if nothing else in the request changes."""
        if self._room is None or self._job.dry or not (self.profile.truncates and self._tells):
            return False
        return self._safe(estimated) > self._room.window

    def better_limit(self, limit: int | None, estimated: int, tokens: int, exact: bool, was_cut: bool) -> int | None:
        """A limit to fold with again, now that the upstream has counted; None if this prompt will do."""
        if limit is None or self._room is None or not self._counted:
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
        budget = self._job.policy.budget.max_tokens
        if self._guard.on_overflow == "refuse" and budget is not None and estimated > budget:
            return False
        if self._room is None:
            return True
        if exact or self._tells:
            return tokens <= self._room.most
        return max(tokens, self._safe(estimated)) <= self._room.window and tokens <= self._room.most

    def refusal(self, estimated: int, tokens: int, layers: Mapping[str, int]) -> ProxyError:
        budget = self._job.policy.budget.max_tokens
        if budget is not None and estimated > budget and (self._room is None or tokens <= self._room.most):
            return refusal(Room(budget, 0, 0), estimated, layers, "budget")
        assert self._room
        scaled = {layer: round(size * tokens / max(estimated, 1)) for layer, size in layers.items()}
        margin = self._safe(estimated) - tokens if tokens <= self._room.most else 0
        return refusal(self._room, tokens, scaled, margin=margin)

    async def count(self, prompt: Prompt, body: bytes, estimated: int, num_ctx: int | None) -> tuple[int, bool]:
        """The model's count, and whether it is exact. Far from the limit, only a silent server is worth asking."""
        job, room = self._job, self._room
        if room and self.profile.local and not job.dry and (self.profile.truncates or 3 * estimated > room.window):
            with job.failing_open("count"):
                server = job.backend.server
                if count := await server.count(job.request, prompt, body, job.dialect.name, num_ctx, job.caller.auth):
                    self._calibration.observe(self._model, estimated, count.tokens, trusted=True)
                    self._counted = True
                    return count.tokens, count.exact
        return self.expected(estimated), False

    def would_grow(self, estimated: int) -> bool:
        return self._growing and self._needed(self._safe(estimated)) > (self.window or 0)

    async def overrides(self, estimated: int, tokens: int, exact: bool, changed: bool, forbid_calls: bool) -> Overrides:
        overrides = Overrides(final_round=forbid_calls)
        if self._room is None or self._job.dry:
            return overrides
        needed = tokens if exact else max(tokens, self._safe(estimated))
        if self._growing:
            if self.admits(estimated, tokens, exact) and (window := self._needed(needed)) > (self.window or 0):
                self._grown, self.grew = window, True
                await write_grown_window(self._job, window)
            if (self.window or 0) > (self.profile.window or 0):
                overrides = replace(overrides, num_ctx=self.window)
        allowance, left = self._job.request.reply_allowance, max((self.window or 0) - needed, self._room.least_reserve)
        # Some servers refuse an allowance that the window cannot hold, and Ollama drops the prompt's start to meet it.
        meant = self.profile.truncates and 2 * (allowance or 0) <= (self.window or 0)
        if (
            allowance
            and allowance > left
            and (changed or meant or self.profile.reply_counts or self._ceiling is not None)
        ):
            overrides = replace(overrides, reply_allowance=left)
        return overrides

    def learn_from_usage(self, estimated: int, usage: Usage, rendered: bool) -> None:
        if usage.prompt:
            forbade_cuts = rendered and self._job.dialect.sets_window
            trusted = not self.profile.truncates or forbade_cuts or self._was_whole(estimated, usage.prompt)
            self._calibration.observe(self._model, estimated, usage.prompt, trusted)

    def _was_whole(self, estimated: int, reported: int) -> bool:
        """Ollama drops just enough messages to fit, so a prompt that it cut is within one message of the window."""
        window, earlier = self.window or 0, self._job.request.conversation.messages[:-1]
        if 2 * max(estimated, reported) <= window:
            return True
        # Judged by length, which spares the event loop a count of the whole history.
        sizes = (
            len(m.text) + sum(len(call.arguments) for call in m.calls) for m in earlier if m.role is not Role.SYSTEM
        )
        return reported + max(sizes, default=0) // 2 + 16 < window and 4 * reported >= 3 * estimated

    def learn_from_overflow(self, estimated: int, overflow: Overflow) -> None:
        self._job.backend.server.forget(self._model)
        if overflow.prompt_tokens:
            self._calibration.observe(self._model, estimated, overflow.prompt_tokens, trusted=True)
        if overflow.window:
            told = (overflow.window, time.monotonic() + TOLD_WINDOW_SECONDS)
            self._job.backend.told_windows.put((self._job.caller.team.name, self._model), told, len(self._model))
            self._room = self._room_in(min(overflow.window, self._room.window) if self._room else overflow.window)
        allowance = self._job.request.reply_allowance or 0
        reply_is_to_blame = (
            not self.profile.truncates and self._room and self.expected(estimated) + allowance > self._room.window
        )
        self._ceiling = max(estimated, self.limit() or 0) if reply_is_to_blame else int(estimated * RETRY_SHARE)

    def _room_in(self, window: int | None) -> Room | None:
        return room_in(window, self._guard, self._job.request.reply_allowance) if window else None

    def _capacity(self, tokens: int) -> int:
        return self._calibration.capacity(self._model, tokens)

    def _safe(self, estimated: int) -> int:
        """The most that the model may count for this estimate."""
        assert self._room
        return math.ceil(estimated * self._room.window / max(self._capacity(self._room.window), 1))

    def _needed(self, tokens: int) -> int:
        assert self._room
        return grown_window(self.window or 0, self._room.window, tokens, self._guard, self._job.request.reply_allowance)

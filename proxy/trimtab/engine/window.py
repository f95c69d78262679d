"""Finds one request's window, has its prompt counted, grows the window, and learns from what the upstream says."""

import time
from typing import Self

from trimtab.conversation.model import Prompt, digest_of
from trimtab.dialects.base import ChatRequest, Dialect, Usage
from trimtab.dialects.overflow import Overflow
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.sizing import Sizing
from trimtab.policy.schema import Policy
from trimtab.telemetry.record import RequestRecord
from trimtab.upstream.profile import ModelProfile

# A window that an error named may belong to one key's plan, or change with the next deployment.
TOLD_WINDOW_SECONDS = 3600


class Window:
    sizing: Sizing

    def __init__(
        self,
        engine: Engine,
        caller: Caller,
        dialect: Dialect,
        request: ChatRequest,
        policy: Policy,
        record: RequestRecord,
    ) -> None:
        self._store, self._backend = engine.store, engine.backend(policy.upstream)
        self._caller, self._dialect, self._request, self._policy, self._record = (
            caller,
            dialect,
            request,
            policy,
            record,
        )
        self.grew = False

    async def open(self) -> Self:
        request, backend, profile = self._request, self._backend, ModelProfile()
        with self._record.failing_open("window"):
            if self._policy.guard.window != "off":
                profile = await backend.server.profile(request, self._dialect.sets_window, self._caller.auth)
            else:
                profile = ModelProfile(local=await backend.server.kind(self._caller.auth) not in ("other", None))
        told, until = backend.told_windows.get((self._caller.team.name, request.model)) or (None, 0.0)
        told = told if time.monotonic() < until else None
        self.sizing = Sizing(request, self._dialect.sets_window, self._policy, profile, backend.calibration, told)
        if self.sizing.may_grow:
            await self._read_grown()
        return self

    async def count(self, prompt: Prompt, body: bytes, estimated: int, num_ctx: int | None) -> tuple[int, bool]:
        """The model's count, and whether it is exact."""
        request, backend = self._request, self._backend
        if self.sizing.is_worth_counting(estimated):
            with self._record.failing_open("count"):
                count = await backend.server.count(
                    request, prompt, body, self._dialect.name, num_ctx, self._caller.auth
                )
                if count:
                    backend.calibration.observe(request.model, estimated, count.tokens, trusted=True)
                    self.sizing.counted = True
                    return count.tokens, count.exact
        return self.sizing.expected(estimated), False

    async def grow_for(self, estimated: int, tokens: int, exact: bool) -> None:
        """Replicas share the grown window through the store: each that asked for another would reload the model."""
        if window := self.sizing.larger_window(estimated, tokens, exact):
            model = self._request.model
            self.sizing.grown, self.grew = window, True
            self._backend.grown_windows.put(model, window, len(model))
            self._backend.server.grew(model, window)
            with self._record.failing_open("pins"):
                await self._store.write({self._grown_key(): b"%d" % window}, {})

    def learn_from_usage(self, estimated: int, usage: Usage, rendered: bool) -> None:
        if usage.prompt:
            forbade_cuts = rendered and self._dialect.sets_window
            whole = not self.sizing.profile.truncates or forbade_cuts or self.sizing.was_whole(estimated, usage.prompt)
            self._backend.calibration.observe(self._request.model, estimated, usage.prompt, trusted=whole)

    def learn_from_overflow(self, estimated: int, overflow: Overflow) -> None:
        backend, model = self._backend, self._request.model
        backend.server.forget(model)
        if overflow.prompt_tokens:
            backend.calibration.observe(model, estimated, overflow.prompt_tokens, trusted=True)
        if overflow.window:
            told = (overflow.window, time.monotonic() + TOLD_WINDOW_SECONDS)
            backend.told_windows.put((self._caller.team.name, model), told, len(model))
        self.sizing.overflowed(estimated, overflow.window)

    async def _read_grown(self) -> None:
        model = self._request.model
        window = self._backend.grown_windows.get(model) or 0
        with self._record.failing_open("pins"):
            window = max(window, int((await self._store.read([self._grown_key()]))[0] or 0))
        if window:
            self._backend.server.grew(model, window)
        self.sizing.grown = window

    def _grown_key(self) -> str:
        return f"grown:{digest_of(self._backend.upstream.address, self._request.model).hex()}"

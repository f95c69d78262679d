"""Finds one request's window, has its prompt counted, grows the window, and learns from what the upstream says."""

from collections.abc import Sequence
from typing import Self

from trimtab.conversation.model import Prompt, digest_of
from trimtab.dialects.base import ChatRequest, Dialect, Usage
from trimtab.dialects.overflow import Overflow
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.guard.calibration import MAX_RATIO
from trimtab.engine.guard.evidence import Evidence, is_text_only
from trimtab.engine.guard.sizing import Sizing
from trimtab.policy.schema import Policy
from trimtab.store.base import DAY_SECONDS
from trimtab.telemetry.record import RequestRecord
from trimtab.upstream.profile import ModelProfile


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
        self._evidence = Evidence(engine, self._backend, caller, request)
        self.grew = False
        self.also_read: list[bytes | None] = []  # empty if the store did not answer

    async def open(self, other_keys: Sequence[str] = ()) -> Self:
        """`other_keys` share the round trip to the store, and their values are left in `also_read`."""
        request, backend, profile = self._request, self._backend, ModelProfile()
        with self._record.failing_open("window"):
            if self._policy.guard.window != "off":
                profile = await backend.server.profile(request, self._dialect.sets_window, self._caller.auth)
            else:
                profile = ModelProfile(local=await backend.server.is_local(self._caller.auth))
        evidence, grown = self._evidence, backend.grown_windows.get(request.model) or 0
        grows = self._policy.guard.on_overflow == "grow"
        with self._record.failing_open("window"):
            keys = [*evidence.keys, self._grown_key()] if grows else evidence.keys
            values = await self._store.read([*keys, *other_keys])
            self.also_read = values[len(keys) :]
            evidence.merge(values[: len(evidence.keys)])
            grown = max(grown, int(values[len(keys) - 1] or 0)) if grows else 0
        self.sizing = Sizing(
            request, self._dialect.sets_window, self._policy, profile, evidence.calibration, evidence.named_window
        )
        if self.sizing.may_grow and grown:
            backend.server.grew(request.model, grown)
            self.sizing.grown = grown
        return self

    async def count(self, prompt: Prompt, body: bytes, estimated: int, num_ctx: int | None) -> tuple[int, bool]:
        """The model's count, and whether it is exact."""
        request, backend = self._request, self._backend
        self.sizing.prompt = prompt
        if self.sizing.is_worth_counting(estimated):
            with self._record.failing_open("count"):
                count = await backend.server.count(
                    request, prompt, body, self._dialect.name, num_ctx, self._caller.auth
                )
                if count:
                    self._heed(estimated, count.tokens)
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
            with self._record.failing_open("window"):
                await self._store.write({self._grown_key(): b"%d" % window}, {}, DAY_SECONDS)

    def learn_from_usage(self, estimated: int, usage: Usage, rendered: bool) -> None:
        if usage.prompt and not usage.summed:
            forbade_cuts = rendered and self._dialect.sets_window
            whole = not self.sizing.profile.truncates or forbade_cuts or self.sizing.was_whole(estimated, usage.prompt)
            if self._learn(estimated, usage.prompt, whole):
                self.sizing.calibration = self._evidence.calibration

    def learn_from_overflow(self, estimated: int, overflow: Overflow) -> None:
        request = self._request
        self._backend.server.forget(request.model)
        if overflow.prompt_tokens:
            self._heed(estimated, overflow.prompt_tokens)
        # A prompt that no tokenizer could make so long did not overflow that window, whatever the error says.
        longest = estimated * MAX_RATIO + (request.reply_allowance or 0)
        if overflow.window and (overflow.window <= longest or not is_text_only(request.conversation)):
            self._evidence.report_window(overflow.window)
        self.sizing.overflowed(estimated, overflow.window)

    def _heed(self, estimated: int, actual: int) -> None:
        """A count of this very prompt guides this request, even where it is no evidence for others."""
        self.sizing.calibration = self.sizing.calibration.with_report(estimated, actual, trusted=True)
        self._learn(estimated, actual, whole=True)

    def _learn(self, estimated: int, actual: int, whole: bool) -> bool:
        """Keeps a count for the caller's later requests, if it is evidence of the ratio."""
        conversation = self._request.conversation
        if not is_text_only(conversation):
            return False
        # Many templates leave old reasoning out, which makes the count a lower bound.
        self._evidence.report(estimated, actual, whole and not any(m.reasoning for m in conversation.messages))
        return True

    def _grown_key(self) -> str:
        return f"grown:{digest_of(self._backend.upstream.address, self._request.model).hex()}"

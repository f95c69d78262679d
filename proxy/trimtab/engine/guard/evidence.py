"""Keeps what one caller's requests have shown of a model: its token ratio, and a window that an overflow named.

Both live in the store, so that every replica guards alike, and in memory, so that a dead store loses neither.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from trimtab.conversation.model import Conversation, digest_of
from trimtab.dialects.base import ChatRequest
from trimtab.engine.backend import Backend
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.guard.calibration import Calibration, Finding
from trimtab.store.base import DAY_SECONDS

# A window that an error named may change with the key's plan, or with the next deployment.
TOLD_WINDOW_SECONDS = 3600
_FINDING_BYTES = 3000
_NOTHING = Finding()
_decode = msgspec.json.Decoder(Finding).decode


def is_text_only(conversation: Conversation) -> bool:
    """Whether we count all that the model reads. Media, sealed thinking and built-in tools have unknown sizes."""
    return not any(m.media or m.opaque or m.signature for m in conversation.messages) and not any(
        tool.fixed for tool in conversation.toolset.tools
    )


class Evidence:
    """One request's view. Read `keys` from the store, and hand the values to `merge`."""

    def __init__(self, engine: Engine, backend: Backend, caller: Caller, request: ChatRequest) -> None:
        self._engine, self._findings = engine, backend.findings
        account = digest_of(backend.upstream.address, request.model, caller.team.name, caller.key_digest)
        # People who share a key write in different languages, and a beta header can widen the window.
        self._ratio_key = f"ratio:{digest_of(account, caller.user or request.user).hex()}"
        self._window_key = f"window:{digest_of(account, *_betas(caller)).hex()}"
        self.keys = (self._ratio_key, self._window_key)
        self._stored: dict[str, Finding] = {}  # empty if the store did not answer

    @property
    def calibration(self) -> Calibration:
        return self._known(self._ratio_key).calibration

    @property
    def told_window(self) -> int | None:
        told = self._known(self._window_key)
        return told.window if told.window and self._engine.clock() < told.time + TOLD_WINDOW_SECONDS else None

    def merge(self, values: Sequence[bytes | None]) -> None:
        """Adopts the store's findings where they are newer than this replica's."""
        for key, value in zip(self.keys, values, strict=True):
            stored = self._stored[key] = _finding_in(value)
            if stored.time > self._known(key).time:
                self._findings.put(key, stored, _FINDING_BYTES)

    def report(self, estimated: int, actual: int, trusted: bool) -> None:
        """Learns from the model's count of a text-only prompt. Only a material change reaches the store."""
        key, known = self._ratio_key, self._known(self._ratio_key)
        calibration, stored = known.calibration.with_report(estimated, actual, trusted), self._stored.get(key)
        expiring = stored and stored.time and self._engine.clock() > stored.time + DAY_SECONDS / 2
        if calibration.differs_from((stored or known).calibration) or expiring:
            self._publish(key, Finding(self._time_after(known), calibration))
        elif calibration != known.calibration:
            self._findings.put(key, Finding(known.time, calibration), _FINDING_BYTES)

    def tell(self, window: int) -> None:
        """Remembers the window that an overflow named."""
        self._publish(self._window_key, Finding(self._time_after(self._known(self._window_key)), window=window))

    def _known(self, key: str) -> Finding:
        return self._findings.get(key) or _NOTHING

    def _time_after(self, known: Finding) -> float:
        """Now, or later if the replica that made `known` has a clock that runs ahead."""
        return max(self._engine.clock(), known.time + 0.001)

    def _publish(self, key: str, finding: Finding) -> None:
        self._findings.put(key, finding, _FINDING_BYTES)
        if self._stored:
            self._stored[key] = finding
            self._engine.chores.later("learning", self._write(key, finding))

    async def _write(self, key: str, finding: Finding) -> None:
        await self._engine.store.write({key: msgspec.json.encode(finding)}, {}, DAY_SECONDS)


def _betas(caller: Caller) -> list[bytes]:
    """The features that headers such as `anthropic-beta` turn on, in one order."""
    listed = (value.split(b",") for name, value in caller.headers if name.endswith(b"-beta"))
    return sorted({feature.strip() for features in listed for feature in features} - {b""})


def _finding_in(value: bytes | None) -> Finding:
    if value:
        with suppress(msgspec.DecodeError):  # another release's, or damaged: it is learned again
            return _decode(value)
    return _NOTHING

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
from trimtab.engine.guard.calibration import Calibration, Measurement
from trimtab.store.base import DAY_SECONDS

# A window that an error named may change with the key's plan, or with the next deployment.
NAMED_WINDOW_SECONDS = 3600
_MEASUREMENT_BYTES = 3000
_NOTHING = Measurement()
_decode = msgspec.json.Decoder(Measurement).decode


def is_text_only(conversation: Conversation) -> bool:
    """Whether we count all that the model reads. Media, sealed thinking and built-in tools have unknown sizes."""
    return not any(m.media or m.opaque or m.signature for m in conversation.messages) and not any(
        tool.fixed for tool in conversation.toolset.tools
    )


class Evidence:
    """One request's view. Read `keys` from the store, and hand the values to `merge`."""

    def __init__(self, engine: Engine, backend: Backend, caller: Caller, request: ChatRequest) -> None:
        self._engine, self._measurements = engine, backend.measurements
        account = digest_of(backend.upstream.address, request.model, caller.team.name, caller.key_digest)
        # People who share a key write in different languages, and a beta header can widen the window.
        self._ratio_key = f"ratio:{digest_of(account, caller.user or request.user).hex()}"
        self._window_key = f"window:{digest_of(account, *_betas(caller)).hex()}"
        self.keys = (self._ratio_key, self._window_key)
        self._stored: dict[str, Measurement] = {}  # empty if the store did not answer

    @property
    def calibration(self) -> Calibration:
        return self._known(self._ratio_key).calibration

    @property
    def named_window(self) -> int | None:
        named = self._known(self._window_key)
        return named.window if named.window and self._engine.clock() < named.time + NAMED_WINDOW_SECONDS else None

    def merge(self, values: Sequence[bytes | None]) -> None:
        """Adopts the store's measurements where they are newer than this replica's."""
        for key, value in zip(self.keys, values, strict=True):
            stored = self._stored[key] = _measurement_in(value)
            if stored.time > self._known(key).time:
                self._measurements.put(key, stored, _MEASUREMENT_BYTES)

    def report(self, estimated: int, actual: int, trusted: bool) -> None:
        """Learns from the model's count of a text-only prompt. Only a material change reaches the store."""
        key, known = self._ratio_key, self._known(self._ratio_key)
        calibration, stored = known.calibration.with_report(estimated, actual, trusted), self._stored.get(key)
        expiring = stored and stored.time and self._engine.clock() > stored.time + DAY_SECONDS / 2
        if calibration.differs_from((stored or known).calibration) or expiring:
            self._publish(key, Measurement(self._time_after(known), calibration))
        elif calibration != known.calibration:
            self._measurements.put(key, Measurement(known.time, calibration), _MEASUREMENT_BYTES)

    def report_window(self, window: int) -> None:
        """Remembers the window that an overflow named."""
        self._publish(self._window_key, Measurement(self._time_after(self._known(self._window_key)), window=window))

    def _known(self, key: str) -> Measurement:
        return self._measurements.get(key) or _NOTHING

    def _time_after(self, known: Measurement) -> float:
        """Now, or later if the replica that made `known` has a clock that runs ahead."""
        return max(self._engine.clock(), known.time + 0.001)

    def _publish(self, key: str, measurement: Measurement) -> None:
        self._measurements.put(key, measurement, _MEASUREMENT_BYTES)
        if self._stored:
            self._stored[key] = measurement
            self._engine.chores.later("learning", self._write(key, measurement))

    async def _write(self, key: str, measurement: Measurement) -> None:
        await self._engine.store.write({key: msgspec.json.encode(measurement)}, {}, DAY_SECONDS)


def _betas(caller: Caller) -> list[bytes]:
    """The features that headers such as `anthropic-beta` turn on, in one order."""
    listed = (value.split(b",") for name, value in caller.headers if name.endswith(b"-beta"))
    return sorted({feature.strip() for features in listed for feature in features} - {b""})


def _measurement_in(value: bytes | None) -> Measurement:
    if value:
        with suppress(msgspec.DecodeError):  # another release's, or damaged: it is learned again
            return _decode(value)
    return _NOTHING

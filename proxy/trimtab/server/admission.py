"""Bounds what one worker takes on at once: the bytes of the bodies that it holds, and its heavy work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trimtab.dialects.base import ProxyError
from trimtab.engine.gate import Gate, Overloaded
from trimtab.engine.offload import Threads, Workload
from trimtab.server.config import Config

# A connection's own buffers hold this much, so such a body is not counted and never waits.
FREE_BYTES = 64 << 10
# Bodies up to this size have half of the limit to themselves, so that no burst of larger ones holds up an agent's step.
SMALL_BYTES = 1 << 20
_FLAGS = {"small_bodies": "--max-inflight-mib", "large_bodies": "--max-inflight-mib", "heavy_work": "--max-heavy"}


class Admission:
    def __init__(self, config: Config, on_change: Callable[[Gate], None]) -> None:
        half, seconds = config.max_inflight_mib << 19, config.queue_seconds
        self._small = Gate("small_bodies", half, seconds, on_change)
        self._large = Gate("large_bodies", half, seconds, on_change)
        self._threads = Threads(Gate("heavy_work", config.max_heavy, seconds, on_change))

    @contextmanager
    def ticket(self) -> Iterator["Ticket"]:
        """For one request. What it holds is given back when the block ends."""
        ticket = Ticket(self._small, self._large, Workload(self._threads))
        try:
            with ticket.workload.current():
                yield ticket
        finally:
            ticket.release()

    def close(self) -> None:
        self._threads.close()


class Ticket:
    """One request's share of the bytes in flight."""

    def __init__(self, small: Gate, large: Gate, workload: Workload) -> None:
        self._small, self._large, self.workload = small, large, workload
        self._gate, self._held = small, 0

    async def reserve(self, size: int) -> None:
        """Waits until a body of this size may be held. Raises `Overloaded`."""
        if size > max(self._held, FREE_BYTES):
            self.release()  # requests that held one share while they waited for another could block each other
            gate = self._small if size <= SMALL_BYTES else self._large
            await gate.enter(size)
            self._gate, self._held = gate, size

    def settle(self, size: int) -> None:
        """Gives back what was reserved beyond the body's real size."""
        self.workload.body_bytes = size
        self._shrink(size if size > FREE_BYTES else 0)

    def release(self) -> None:
        self._shrink(0)

    def _shrink(self, size: int) -> None:
        if size < self._held:
            spare, self._held = self._held - size, size
            self._gate.leave(spare)


def busy(overloaded: Overloaded) -> ProxyError:
    advice = f"Send it again. If this lasts, add replicas or raise {_FLAGS[overloaded.limit]}."
    return ProxyError(503, "overloaded", f"trimtab is overloaded, and this request's turn did not come. {advice}")

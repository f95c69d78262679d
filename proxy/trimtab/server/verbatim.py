"""A reply that we only read along with: the client gets every byte, whatever becomes of our reading."""

from trimtab.dialects.base import ChatRequest, ProxyError, Reply, Round
from trimtab.telemetry.record import RequestRecord


class VerbatimReply:
    """Implements `Reply` for a request that went on as it came."""

    ended = False  # nothing is held back for it

    def __init__(self, request: ChatRequest, record: RequestRecord) -> None:
        self._stream, self._record = request.stream, record
        self._held: list[bytes] = []
        self._reader: Reply | None = None
        with record.failing_open("reply"):
            self._reader = request.reply(rendered=False, own_tools=frozenset(), reported_prompt=None)

    def feed(self, chunk: bytes) -> bytes:
        if self._reader:
            try:
                self._reader.feed(chunk)
            except Exception as error:
                self._give_up(error)
        if self._stream:
            return chunk
        self._held.append(chunk)
        return b""

    def end_round(self) -> Round:
        if self._reader:
            try:
                return self._reader.end_round()
            except Exception as error:
                self._give_up(error)
        return Round(complete=True)

    def finish(self) -> bytes:
        return b"".join(self._held)

    def abort(self, error: ProxyError) -> bytes:
        """Shadow mode adds nothing to a reply, even to a broken one."""
        return self._reader.abort(error) if self._reader and not self._record.shadow else b""

    def _give_up(self, error: Exception) -> None:
        self._reader = None
        self._record.stage_failed("reply", error)

"""uvicorn's HTTP/1.1, with limits on a request's head and with offers to upgrade declined."""

import logging
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from trimtab.telemetry.logs import logger

MAX_HEAD_BYTES = 1 << 20
OFFER_HEADER = b"x-trimtab-offered-upgrade"  # what `Upgrade` is renamed to; like all of ours, it is not sent on


class Protocol(HttpToolsProtocol):
    _in_head = False
    _head_bytes = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A query string may hold a key. uvicorn's own switch would also silence the server of a program that embeds us.
        self.access_log = False

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        was_in_head = self._in_head
        try:
            self._feed(data)
        except httptools.HttpParserError:
            self._turn_away("This is not a valid HTTP/1.1 request.")
            return
        self._head_bytes = self._head_bytes + len(data) if was_in_head and self._in_head else 0
        if self._head_bytes > MAX_HEAD_BYTES:
            self._turn_away(f"The request's URL and headers are over trimtab's limit of {MAX_HEAD_BYTES >> 20} MiB.")
        elif self._in_head and (self.cycle is None or self.cycle.response_complete):
            # A head that stalls is closed like an idle connection.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head, self._head_bytes = True, 0

    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()

    def _should_upgrade(self) -> bool:
        """Makes uvicorn leave a request that offers an upgrade alone, for `_feed` to read again."""
        return True

    def _feed(self, data: bytes) -> None:
        """Java's HttpClient offers h2c with every request, and the parser would then drop the body."""
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = _parser_for(self)

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise httptools.HttpParserError
        lines = [b"%b: %b\r\n" % (OFFER_HEADER if name == b"upgrade" else name, value) for name, value in self.headers]
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))

    def _turn_away(self, message: str) -> None:
        logger.warning("400 rejected: %s", message)
        self.send_400_response(message)


def _parser_for(protocol: Any) -> httptools.HttpRequestParser:
    parser = httptools.HttpRequestParser(protocol)
    parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own
    return parser


def _is_news(record: logging.LogRecord) -> bool:
    """We leave a broken reply unfinished on purpose, and the request's own line says why."""
    return record.msg != "ASGI callable returned without completing response."


logging.getLogger("uvicorn.error").addFilter(_is_news)

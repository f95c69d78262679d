"""Writes log lines from a thread, so that a stalled reader of stderr cannot stall the event loop."""

import logging
import os
from contextlib import suppress
from logging.handlers import QueueListener
from queue import Queue
from typing import Any

MAX_BACKLOG_LINES = 10_000
_FLUSH_SECONDS = 1.0


class _Writer(QueueListener):
    def __init__(self, lines: "Queue[Any]", descriptor: int) -> None:
        super().__init__(lines)
        self._descriptor = descriptor

    def handle(self, line: Any) -> None:
        # Not sys.stderr: blocked at exit, its lock aborts Python.
        with suppress(OSError):
            while line:
                line = line[os.write(self._descriptor, line) :]


class StderrHandler(logging.Handler):
    """Past the backlog's limit it drops lines, and says how many once there is room."""

    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self._lines: Queue[bytes] = Queue()
        self._dropped = 0
        self._writer: _Writer | None = _Writer(self._lines, descriptor)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if not self._writer or self._lines.unfinished_tasks >= MAX_BACKLOG_LINES:
            self._dropped += 1
            return
        try:
            text = self.format(record)
        except Exception as error:  # logging's own report would print the arguments
            text = self._notice(f"a log line at {record.filename}:{record.lineno} raised {type(error).__name__}")
        if self._dropped:
            text = self._notice(f"{self._dropped} log lines were dropped: stderr was not being read") + f"\n{text}"
            self._dropped = 0
        self._lines.put(text.encode(errors="replace") + b"\n")

    def flush(self) -> None:
        with self._lines.all_tasks_done:
            self._lines.all_tasks_done.wait_for(lambda: not self._lines.unfinished_tasks, _FLUSH_SECONDS)

    def close(self) -> None:
        if self._writer:
            self._writer.enqueue_sentinel()  # `stop` would wait for a stalled reader
            self._writer = None
        super().close()

    def _notice(self, message: str) -> str:
        return self.format(logging.LogRecord("trimtab", logging.WARNING, __file__, 0, message, None, None))

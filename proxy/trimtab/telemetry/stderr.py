"""Writes log lines from a thread, so that a stalled reader of stderr cannot stall the event loop."""

import contextlib
import logging
import os
import select
import threading
import time
from collections import deque

MAX_BACKLOG_BYTES = 4 * 2**20
_FLUSH_SECONDS = 1.0
# Waking the thread for each line would cost more than making the line.
_GATHER_SECONDS = 0.05
# A pipe takes this much in one piece, so the lines of several workers do not mix.
_WHOLE_WRITE_BYTES = getattr(select, "PIPE_BUF", 512)


class StderrHandler(logging.Handler):
    """Past the backlog's limit it drops lines, and says how many once there is room."""

    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._backlog = 0
        self._dropped = 0
        self._stopping = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_lines, name="trimtab-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
        except Exception as error:  # logging's own report would print the arguments
            text = self._notice(f"a log line at {record.filename}:{record.lineno} raised {type(error).__name__}")
        with self._changed:
            if self._backlog >= MAX_BACKLOG_BYTES:
                self._dropped += 1
                return
            if self._dropped:
                self._enqueue(self._notice(f"{self._dropped} log lines were dropped: stderr was not being read"))
                self._dropped = 0
            self._enqueue(text)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _FLUSH_SECONDS)

    def close(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        super().close()

    def _notice(self, message: str) -> str:
        return self.format(logging.LogRecord("trimtab", logging.WARNING, __file__, 0, message, None, None))

    def _enqueue(self, text: str) -> None:
        line = text.encode(errors="replace") + b"\n"
        self._lines.append(line)
        self._backlog += len(line)
        self._changed.notify_all()

    def _write_lines(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._stopping)
                if not self._lines:
                    return
                lines = self._lines.popleft()
                while self._lines and len(lines) + len(self._lines[0]) <= _WHOLE_WRITE_BYTES:
                    lines += self._lines.popleft()
            # Not sys.stderr: blocked at exit, its lock aborts Python.
            with contextlib.suppress(OSError):
                rest = lines
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            with self._changed:
                self._backlog -= len(lines)
                self._changed.notify_all()
            if not self._lines:
                time.sleep(_GATHER_SECONDS)

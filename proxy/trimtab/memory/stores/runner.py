"""A thread that runs calls in order for an event loop. Each call costs less CPU than an executor's."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class Runner:
    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def submit(self, call: Callable[[], Result]) -> "asyncio.Future[Result]":
        """A call that is cancelled before its turn is not made."""
        if self._thread.ident is None:
            self._thread.start()
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._calls.put((future, call))
        return future

    def stop(self) -> None:
        """After the calls that are waiting."""
        self._calls.put(None)

    def _run(self) -> None:
        while waiting := self._calls.get():
            _make(*waiting)


def _make(future: "asyncio.Future[Result]", call: Callable[[], Result]) -> None:
    if future.cancelled():
        return
    try:
        result = call()
    except Exception as error:
        _report(future, future.set_exception, error)
    else:
        _report(future, future.set_result, result)


def _report(future: "asyncio.Future[Any]", settle: Callable[[Any], None], outcome: Any) -> None:
    def on_loop() -> None:
        if not future.cancelled():
            settle(outcome)

    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(on_loop)

"""A queue in front of something scarce, such as memory or a thread."""

import asyncio
from collections import deque
from collections.abc import Callable


class Overloaded(BaseException):
    """A request's turn did not come in time. It is no `Exception`, so that no stage takes it for a fault to skip."""

    def __init__(self, limit: str) -> None:
        super().__init__(limit)
        self.limit = limit


class Gate:
    """Lets amounts in, in the order of arrival, while they fit. One that is larger than the whole goes in alone."""

    def __init__(self, name: str, capacity: int, seconds: float, on_change: Callable[["Gate"], None]) -> None:
        """`seconds`: the longest wait."""
        self.name, self.capacity, self.used = name, capacity, 0
        self._seconds, self._on_change = seconds, on_change
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def queued(self) -> int:
        return len(self._queue)

    async def enter(self, amount: int, returning: bool = False) -> None:
        """Raises `Overloaded`. One that is `returning` goes first and waits as long as it takes: it is half served."""
        place = (amount, asyncio.get_running_loop().create_future())
        (self._queue.appendleft if returning else self._queue.append)(place)
        self._let_in()
        if place[1].done():
            return
        try:
            async with asyncio.timeout(None if returning else self._seconds):
                await asyncio.shield(place[1])
        except BaseException as error:
            if place[1].done():  # its turn came in the same instant
                self.used -= amount
            else:
                self._queue.remove(place)
            self._let_in()
            if isinstance(error, TimeoutError):
                raise Overloaded(self.name) from None
            raise

    def leave(self, amount: int) -> None:
        self.used -= amount
        self._let_in()

    def _let_in(self) -> None:
        while self._queue and (not self.used or self.used + self._queue[0][0] <= self.capacity):
            amount, turn = self._queue.popleft()
            self.used += amount
            turn.set_result(None)
        self._on_change(self)

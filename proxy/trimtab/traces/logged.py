"""What every format's reader gives: a request's body, and what the log says of the requests that it stands for."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from trimtab.conversation.model import Message
from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_count
from trimtab.traces.documents import Place

Entries = Iterator[tuple[Json, Place]]
Skip = Callable[[str, Place], None]  # told what was left out, and where

# Later than this, a number of seconds is one of milliseconds or less.
_FAR_FUTURE = 1e11


class Turn(NamedTuple):
    """One request that the log vouches for."""

    items: int  # how many of the body's messages or input items it held
    model: str
    at: float | None
    usage: Usage | None
    reply: Message | None
    id: str = ""  # the same in each log that repeats the request, as that of a resumed session does


class Logged(NamedTuple):
    place: Place
    body: Json
    route: str = ""  # where the body's look does not settle its dialect
    name: str = ""
    turns: Sequence[Turn] = ()
    is_session: bool = False  # `turns` lists all of its requests, so it need not be matched with other records
    continues: bool = False  # the session before it goes on here, in another dialect
    cache_control: Json | None = None  # what the client puts at the end of each request
    lacks: Sequence[str] = ()  # a sentence for each thing that the log leaves out


class Format(NamedTuple):
    name: str
    recognises: Callable[[Json], bool]
    read: Callable[[Entries, Skip], Iterator[Logged]]


def seconds_of(value: Any) -> float | None:
    """Since 1970, from an ISO date, or from a number of seconds, milliseconds, microseconds or nanoseconds."""
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            date = datetime.fromisoformat(value)
            return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    while math.isfinite(seconds) and seconds > _FAR_FUTURE:
        seconds /= 1000
    return seconds if 0 < seconds <= _FAR_FUTURE else None


def usage_of(prompt: Any, completion: Any, read: Any, written: Any = None, long_written: Any = None) -> Usage | None:
    """`prompt` includes the cached tokens. A request that was cut off records zeros, which are no usage."""
    counts = [as_count(value) for value in (prompt, completion, read, written, long_written)]
    return Usage(counts[0], counts[1], counts[2], counts[3], counts[4]) if counts[0] else None


def total_of(*counts: Any) -> int:
    return sum(as_count(count) or 0 for count in counts)

"""Reads the times that people type."""

import re
import time
from datetime import UTC, datetime

from trimtab.store.ledger_rows import END_OF_TIME, SECOND

_AGO = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_EPOCH_SECONDS = re.compile(r"\d{9,10}(?:\.\d{1,9})?|0")
# A query string turns the "+" of a zone into a space.
_SPACED_ZONE = re.compile(r"(?<=\d:\d\d)([:.\d]*) (\d\d:?\d\d)$")


class BadTime(ValueError):
    pass


def now() -> int:
    return time.time_ns() // 1000


def parse_time(text: str, name: str) -> int:
    """A time with no zone is in UTC. `name` is the flag or the parameter, for the error."""
    text = text.strip()
    if ago := _AGO.fullmatch(text.lower()):
        at = now() - round(float(ago[1]) * _SECONDS[ago[2]] * SECOND)
    elif _EPOCH_SECONDS.fullmatch(text):
        at = round(float(text) * SECOND)
    else:
        try:
            given = datetime.fromisoformat(_SPACED_ZONE.sub(r"\1+\2", text))
            whole = given.replace(microsecond=0, tzinfo=given.tzinfo or UTC)
            at = round(whole.timestamp()) * SECOND + given.microsecond
        except (ValueError, OverflowError):
            raise BadTime(f"{name} takes an age such as 90m, 24h or 7d, or a time such as 2026-03-02T14:05Z") from None
    return min(max(at, 0), END_OF_TIME)

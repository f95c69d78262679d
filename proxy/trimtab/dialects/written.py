"""A prompt's entries on their way back to the wire."""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from trimtab.conversation.memos import Memo, Use
from trimtab.conversation.model import Role
from trimtab.conversation.pacing import give_way
from trimtab.dialects.breakpoints import Breakpoint

_edits: Memo[Hashable, bytes] = Memo(Use.WRITTEN_MESSAGES)


def cached_writing(key: tuple[Hashable, ...], write: Callable[[], bytes]) -> bytes:
    """An edit is repeated on every later request of its conversation. `key` holds all that it is made from."""
    written = _edits.get(key)
    if written is None:
        give_way()
        written = write()
        _edits.put(
            key, written, len(written) + sum(sys.getsizeof(part) for part in key if isinstance(part, str | bytes))
        )
    return written


@dataclass(slots=True)
class Written:
    """An entry of the prompt as it goes on the wire."""

    role: Role
    encoded: bytes  # empty if it is left out, or lives outside the array
    index: int | None  # in the prompt; None for what the dialect adds
    source: int | None = None
    breakpoints: tuple[Breakpoint, ...] = ()
    sequel: bytes = b""  # a message that follows the turn's results, with what a result cannot hold

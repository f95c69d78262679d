"""The transcript that an extension of pi writes beside a session. It repeats the session, so none of it counts."""

from collections.abc import Iterator

from trimtab.dialects.codec import Json
from trimtab.traces.logged import Entries, Format, Logged, Skip


def _recognises(line: Json) -> bool:
    return "recordType" in line and "version" in line and "messages" not in line


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    return iter(())


FORMAT = Format("pi's extensions", _recognises, _read)

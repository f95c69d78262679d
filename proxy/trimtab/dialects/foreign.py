"""Finds the calls and results that are not ours to edit: see `Message.foreign`."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from trimtab.conversation.model import Role
from trimtab.dialects.breakpoints import KEYS
from trimtab.dialects.codec import Json
from trimtab.dialects.pieces import Piece
from trimtab.recognise.call_fields import HARMLESS_FIELDS

# Bounds on what a message remembers of a client's field names.
MAX_NAMES = 8
MAX_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class KnownFields:
    """The fields of one kind of object on the wire that leave us free to shorten or drop it."""

    names: tuple[str, ...]
    only_as: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # harmless with these values alone

    def foreign_in(self, holder: Json) -> tuple[str, ...]:
        """An empty value counts for nothing: SDKs write out the fields that are unset."""
        if not holder.keys() - self.names:
            return ()
        return merged(
            name[:MAX_NAME_CHARS]
            for name, value in holder.items()
            if not (name in self.names or name in KEYS or name in HARMLESS_FIELDS or value in (None, "", [], {}))
            and value not in self.only_as.get(name, ())
        )


def merged(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({name for names in groups for name in names})[:MAX_NAMES])


def flagged(piece: Piece, *, of_calls: Iterable[tuple[str, ...]] = (), of_result: tuple[str, ...] = ()) -> Piece:
    """For a piece that has just been read. `of_calls` has the foreign fields of each of its calls, in order."""
    by_call = list(of_calls)
    if not of_result and not any(by_call):
        return piece
    piece.message.foreign = merged(of_result, *by_call)
    ids = tuple(call.id for call, names in zip(piece.message.calls, by_call, strict=False) if names)
    return piece._replace(foreign_calls=ids) if ids else piece


def tie_results(pieces: list[Piece]) -> set[str]:
    """Passes a call's flag on to its results, however late they come. Gives the tools of such calls, which must stay
    declared.

    A later result of a call that was running keeps its place, since it ends the call, but its text may be cut.
    """
    tools: set[str] = set()
    names_by_id: dict[str, tuple[str, ...]] = {}
    tool_by_id: dict[str, str] = {}
    running: set[str] = set()
    for place, piece in enumerate(pieces):
        message = piece.message
        if message.calls:
            names_by_id[""] = message.foreign  # a result with no id may answer any call of the turn
            for call in message.calls:
                names_by_id[call.id] = message.foreign if call.id in piece.foreign_calls else ()
                tool_by_id[call.id] = call.name
                running.discard(call.id)
            tools.update(call.name for call in message.calls if call.id in piece.foreign_calls)
        elif message.role is Role.RESULT:
            inherited, is_late = names_by_id.get(message.call_id, ()), message.call_id in running
            if message.foreign and message.call_id:
                running.add(message.call_id)
                tools.add(tool_by_id.get(message.call_id, ""))
            if inherited or is_late:
                tied = copy(message)  # the cached one is shared, and a copy keeps its digest and its count
                tied.foreign, tied.indispensable = merged(message.foreign, inherited), is_late or message.indispensable
                pieces[place] = piece._replace(message=tied)
    return tools

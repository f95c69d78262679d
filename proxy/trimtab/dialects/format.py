"""A format: how a prompt and a reply are spelled, at whichever endpoint."""

from collections.abc import Callable
from dataclasses import dataclass

from trimtab.dialects.base import ChatRequest, SideCall
from trimtab.dialects.codec import Json
from trimtab.dialects.fields import Fields
from trimtab.dialects.reply import ReplyReader


@dataclass(frozen=True, slots=True)
class Format:
    read: Callable[[bytes, Fields], ChatRequest]  # given the client's body, and the format's own object in it
    reader: type[ReplyReader]
    recognises: Callable[[Json], bool]  # whether a request that comes with no path, as in a trace, looks like its own
    side_call: Callable[[SideCall], Json]  # the body, less the model
    prompt_keys: tuple[str, ...]  # the top-level fields that the model reads
    blob_keys: tuple[str, ...]  # the fields within them that hold no text
    sets_window: bool = False

"""A result's text as the model should first see it."""

import re

from trimtab.conversation.model import Call

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")


def compact_result(text: str, call: Call | None, lossy: bool) -> str:
    """The very same string when nothing worthwhile is saved."""
    return _COLOUR.sub("", text) if lossy else text

"""Takes the text out of an MCP result that an agent passed on whole, as JSON or as Python prints it."""

import re

from trimtab.recognise.envelopes import MCP_ERROR
from trimtab.rewrite.compact.strings import LITERAL, decoded, is_closed

# A bound: a server that routes to others wraps their results in its own.
MAX_LAYERS = 3

_EMPTY_FIELDS = r"""(?:[\s,]*+"?(?:_?meta|annotations|structured_?[cC]ontent)"?[=:]\s*+(?:None|null)){0,3}[\s,]*+"""
_OPENING = re.compile(
    rf"""\s*+\{{?{_EMPTY_FIELDS}"?content"?[=:]\s*+\[\s*+(?:TextContent\(|\{{)\s*+"?type"?[=:]\s*+["']text["'],"""
    rf"""\s*+"?text"?[=:]\s*+(?P<text>{LITERAL})"""
)
_CLOSING = re.compile(
    rf"""{_EMPTY_FIELDS}[)}}]\s*+\]{_EMPTY_FIELDS}"""
    r"""(?:"?is_?[eE]rror"?[=:]\s*+(?:(?P<failed>[tT]rue)|[fF]alse))?\s*+\}?\s*+"""
)
# These have no place in a prompt but as escapes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\ud800-\udfff]")


def without_mcp_envelope(text: str, reads_a_file: bool) -> str:
    """Only where it holds one text and nothing else. A file that was read may itself be such JSON, and stays."""
    failed, inner = False, text
    for layer in range(MAX_LAYERS):
        if not (opening := _OPENING.match(inner)) or (reads_a_file and not layer and inner.lstrip()[0] == "{"):
            break
        closing = _CLOSING.fullmatch(inner, opening.end())
        is_cut_short = opening.end() == len(inner) and not is_closed(opening["text"])
        content = decoded(opening["text"]) if closing or is_cut_short else None
        if not content or content.isspace() or _UNPRINTABLE.search(content):
            break
        failed, inner = failed or bool(closing and closing["failed"]), content
    return MCP_ERROR + inner if failed else inner

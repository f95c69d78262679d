"""Gives back what left the window, from the history that the client resent. Nothing is looked up anywhere else."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.conversation.model import Message
from trimtab.conversation.tokens import head_within
from trimtab.rewrite.write.marks import CUT_MARK_TOKENS, middle_cut, ref_of, resolve
from trimtab.rewrite.write.recap import fair_share

MATCH_CHARS = 400
HINT_TOKENS = 40
HEADING_TOKENS = 10
UNKNOWN_REF = "Error: nothing in this conversation has that ref. Copy the ID from a ref=ID mark."
_NUMBER = re.compile(r"\d{1,9}")


def arguments_of(text: str) -> Mapping[str, Any]:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def ref_in(arguments: Mapping[str, Any]) -> str:
    return str(arguments.get("ref", "")).strip(" [].").removeprefix("ref=")


def text_behind(ref: str, messages: Sequence[Message]) -> str | None:
    span = resolve(ref, messages)
    if span is None:
        return None
    return transcript(messages, span) if "-" in ref else messages[span.start].text


def transcript(messages: Sequence[Message], span: range, tokens_each: int | None = None) -> str:
    lines = []
    for index in span:
        message, ref = messages[index], ref_of(messages, index)
        text = "\n".join(filter(None, [message.text, *(f"{call.name}({call.arguments})" for call in message.calls)]))
        lines += [f"## {message.role} ref={ref}", text if tokens_each is None else middle_cut(text, tokens_each, ref)]
    return "\n".join(lines)


def abridged_transcript(messages: Sequence[Message], span: range, tokens: int) -> str:
    """The longest messages lose their middles, until the whole is about `tokens`."""
    each = fair_share([messages[index].tokens for index in span], tokens - HEADING_TOKENS * len(span))
    return transcript(messages, span, max(each, 2 * CUT_MARK_TOKENS))


def recall(arguments: Mapping[str, Any], messages: Sequence[Message], tokens: int) -> str:
    """At most about `tokens`; a longer answer says how to get the rest."""
    text = text_behind(ref_in(arguments), messages)
    if text is None:
        return UNKNOWN_REF
    if search := str(arguments.get("search") or ""):
        text = _matches(text, search)
    elif bounds := [int(number) for number in _NUMBER.findall(str(arguments.get("lines") or ""))]:
        lines = text.split("\n")
        open_ended = str(arguments["lines"]).rstrip().endswith("-")
        text = "\n".join(lines[max(bounds[0] - 1, 0) : None if open_ended else bounds[-1]])
        text = text or f"Those lines are empty or past the end. There are {len(lines)}."
    offset = int(match[0]) if (match := _NUMBER.match(str(arguments.get("offset") or ""))) else 0
    piece = head_within(text[offset:], max(tokens - HINT_TOKENS, HINT_TOKENS))
    if offset + len(piece) >= len(text):
        return piece or "There is no more."
    return f"{piece}\n[{len(text) - offset - len(piece)} more characters: repeat with offset={offset + len(piece)}]"


def _matches(text: str, search: str) -> str:
    """A plain search: a pattern written by a model could take for ever."""
    lines = text.split("\n")
    for needles in ([search.lower()], search.lower().split()[:16]):
        found = []
        for number, line in enumerate(lines, 1):
            lowered = line.lower()
            if places := [place for needle in needles if (place := lowered.find(needle)) >= 0]:
                start = max(places[0] - MATCH_CHARS, 0)
                found.append(f"{number}: {line[start : places[0] + len(search) + MATCH_CHARS]}")
        if found:
            return "\n".join(found)
    return f"No match in its {len(lines)} lines."

"""Gives back what left the window, from the history that the client resent. Nothing is looked up anywhere else."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trimtab.conversation.model import Call, Message, Role
from trimtab.conversation.steps import take_call
from trimtab.conversation.tokens import head_within
from trimtab.recognise.calls import first_line_printed
from trimtab.recognise.envelopes import unwrapped
from trimtab.rewrite.write.marks import CUT_MARK_TOKENS, fenced, middle_cut, ref_of, resolve
from trimtab.rewrite.write.recap import fair_share

MATCH_CHARS = 400
# The lines shown on each side of a hit; fewer where there are many hits.
NEIGHBOURS, FEW_HITS = 3, 8
HINT_TOKENS = 40
HEADING_TOKENS = 10
UNKNOWN_REF = "Error: nothing in this conversation has that ref. Copy the ID from a ref=ID mark."
_NUMBER = re.compile(r"\d{1,9}")
_OWN_NUMBER = re.compile(r" {0,8}+L?(\d{1,7}+)(?:[\t→]| ?[|│]|[:-](?!\d))")


class _Source(NamedTuple):
    """One message's text, by the line numbers that the model knows it by."""

    heading: str  # empty if the reference names this message alone
    lines: list[str]
    numbers: list[int | None]
    is_numbered: bool  # the lines show their numbers themselves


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
        text = "\n".join(filter(None, [message.text, *map(_readable, message.calls)]))
        lines += [f"## {message.role} ref={ref}", text if tokens_each is None else middle_cut(text, tokens_each, ref)]
    return "\n".join(lines)


def abridged_transcript(messages: Sequence[Message], span: range, tokens: int) -> str:
    """The longest messages lose their middles, until the whole is about `tokens`."""
    each = fair_share([messages[index].tokens for index in span], tokens - HEADING_TOKENS * len(span))
    return transcript(messages, span, max(each, 2 * CUT_MARK_TOKENS))


def recall(arguments: Mapping[str, Any], messages: Sequence[Message], tokens: int) -> str:
    """At most about `tokens`; a longer answer says how to get the rest."""
    ref = ref_in(arguments)
    if (span := resolve(ref, messages)) is None:
        return UNKNOWN_REF
    if search := str(arguments.get("search") or ""):
        text = _matches(_sources(messages, span), search)
    elif bounds := [int(number) for number in _NUMBER.findall(str(arguments.get("lines") or ""))]:
        is_open = str(arguments["lines"]).rstrip().endswith("-")
        text = _between(_sources(messages, span), bounds[0], sys.maxsize if is_open else bounds[-1])
    else:
        text = text_behind(ref, messages) or ""
    offset = int(match[0]) if (match := _NUMBER.match(str(arguments.get("offset") or ""))) else 0
    piece = head_within(text[offset:], max(tokens - HINT_TOKENS, HINT_TOKENS))
    if offset + len(piece) >= len(text):
        return piece or "There is no more."
    return f"{piece}\n[{len(text) - offset - len(piece)} more characters: repeat with offset={offset + len(piece)}]"


def _readable(call: Call) -> str:
    """A call whose arguments hold text, such as a patch, shows it as it was written."""
    arguments = arguments_of(call.arguments)
    if not any(
        isinstance(value, str) and "\\" in json.dumps(value, ensure_ascii=False) for value in arguments.values()
    ):
        return f"{call.name}({call.arguments})"
    lines = [f"{call.name}, called with"]
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}:\n{fenced(text)}" if "\n" in text else f"{name}: {text}")
    return "\n".join(lines)


def _sources(messages: Sequence[Message], span: range) -> list[_Source]:
    sources, unanswered = [], list[Call]()
    start = next((index for index in range(span.start, -1, -1) if messages[index].role is not Role.RESULT), 0)
    for index in range(start, span.stop):
        message = messages[index]
        call = take_call(unanswered, message.call_id) if message.role is Role.RESULT else None
        unanswered = list(message.calls) if message.role is Role.ASSISTANT else unanswered
        if index in span:
            heading = f"## {message.role} ref={ref_of(messages, index)}" if len(span) > 1 else ""
            sources.append(_source(heading, message, first_line_printed(call.arguments) if call else 1))
    return sources


def _source(heading: str, message: Message, first: int) -> _Source:
    """A numbered view keeps its file's numbers. Other output is counted from `first`, without its envelope."""
    text = "\n".join(filter(None, [message.text, *map(_readable, message.calls)]))
    output = unwrapped(text).output
    lines = output.removesuffix("\n").split("\n")
    own = [int(found[1]) if (found := _OWN_NUMBER.match(line)) else None for line in lines]
    is_numbered = 2 * own.count(None) < len(lines)
    envelope = text[: text.rfind(output)].splitlines() if output and output in text else []
    numbers = own if is_numbered else list(range(first, first + len(lines)))
    return _Source(heading, [*envelope, *lines], [*[None] * len(envelope), *numbers], is_numbered)


def _between(sources: Sequence[_Source], first: int, last: int) -> str:
    parts = []
    for source in sources:
        inside = [
            place for place, number in enumerate(source.numbers) if number is not None and first <= number <= last
        ]
        parts += [source.heading, *(source.lines[place] for place in inside)][not source.heading :] if inside else []
    numbers = [number for source in sources for number in source.numbers if number is not None]
    return "\n".join(parts) or f"Those lines are empty or not there. Its lines are {min(numbers)}-{max(numbers)}."


def _matches(sources: Sequence[_Source], search: str) -> str:
    """A plain search: a pattern written by a model could take for ever."""
    for needles in ([search.lower()], search.lower().split()[:16]):
        hits = [_hits(source.lines, needles) for source in sources]
        if count := sum(map(len, hits)):
            reach = NEIGHBOURS if count <= FEW_HITS else 1
            return "\n".join(_around(*pair, reach, len(search)) for pair in zip(sources, hits, strict=True) if pair[1])
    return f"No match in its {sum(len(source.lines) for source in sources)} lines."


def _hits(lines: Sequence[str], needles: Sequence[str]) -> dict[int, int]:
    """By line, the column of a match."""
    hits = {}
    for place, line in enumerate(map(str.lower, lines)):
        if columns := [column for needle in needles if (column := line.find(needle)) >= 0]:
            hits[place] = columns[0]
    return hits


def _around(source: _Source, hits: Mapping[int, int], reach: int, width: int) -> str:
    """As grep prints them: a colon after a hit's number, a dash after a neighbour's."""
    near = {place for hit in hits for place in range(max(hit - reach, 0), min(hit + reach + 1, len(source.lines)))}
    written = [source.heading] if source.heading else []
    for count, place in enumerate(sorted(near)):
        line, column, number = source.lines[place], hits.get(place, 0), source.numbers[place]
        start, end = max(column - MATCH_CHARS, 0), column + width + MATCH_CHARS
        shown = f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
        if number is not None and (start or not source.is_numbered):
            shown = f"{number}{':' if place in hits else '-'} {shown}"
        written += ["…", shown] if count and place - 1 not in near else [shown]
    return "\n".join(written)

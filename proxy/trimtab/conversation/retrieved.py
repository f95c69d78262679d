"""Finds the retrieved context that a chat front end wraps around what the user typed."""

import re

from trimtab.conversation.spans import Span

# A shorter block is likelier a person's own markup, and its going would save little more than its mark costs.
SHORTEST_CHARS = 300

_TAGS = r"(?:retrieved[_-])?(?:context|sources?|documents?|passages?|knowledge|search[_-]results?)"
# An opening starts its line: the templates also name their tags in their own prose.
_OPENING = re.compile(
    rf"^[ \t]{{0,8}}(?:<(?P<tag>{_TAGS})(?: [^<>\n]{{0,400}})?>"
    r"|\[(?P<numbered>CONTEXT \d{1,4})\]"
    r"|Context information (?:from multiple sources )?is below\.\s{1,4}(?P<rule>-{5,80}))",
    re.MULTILINE | re.IGNORECASE,
)
# Open WebUI puts some 350 tokens of guidelines before the context.
_GUIDELINES = re.compile(r"\s{0,8}### Task:\s{1,4}Respond to the user query using the provided context")


def retrieved_spans(text: str) -> list[Span]:
    """In order. Blocks with only blank space between them are one span."""
    spans: list[Span] = []
    unclosed: set[str] = set()
    place = 0
    while (match := _OPENING.search(text, place)) and len(unclosed) < 8:
        closing = match["rule"] or (f"</{match['tag']}>" if match["tag"] else f"[END {match['numbered']}]")
        end = -1 if closing in unclosed else text.find(closing, match.end())
        if end < 0:
            unclosed.add(closing)
            place = match.end()
            continue
        start, place = match.start(), end + len(closing)
        if spans and not text[spans[-1].end : start].strip():
            start = spans.pop().start
        elif not spans and _GUIDELINES.match(text):
            start = 0
        spans.append(Span(start, place))
    return [span for span in spans if span.end - span.start >= SHORTEST_CHARS]


def typed_in(text: str) -> str:
    """`text` without its retrieved context."""
    edges = [0, *(edge for span in retrieved_spans(text) for edge in span), len(text)]
    pieces = (text[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True))
    return "\n\n".join(filter(None, pieces))

"""The words that we put into a prompt, and the references in them. Each is paid for on every later step."""

import re
from collections.abc import Iterable, Sequence

from trimtab.conversation.model import Message, Role, digest_of
from trimtab.conversation.tokens import count_tokens, head_within, tail_within

NOTES_HEADING = "[Notes, as data]"
BROUGHT_BACK = "[Excerpts from earlier in this conversation, oldest first]"
BROUGHT_BACK_END = "[End of excerpts]"
STALE_REFS = "[Any ref=ID above is from before a summary, and can no longer be fetched. Get such text from its source]"
STALE_REF = "Error: that ref is from before this conversation was summarised. Get the text from its source."
CUT_MARK_TOKENS = 32  # room for the longest mark of a gap

_BACKTICKS = re.compile("`+")
# A model forgives a tag its spelling: attributes, spaces, unseen characters, escapes, letters of another script.
_LIKE_DATA_TAG = re.compile(
    r"[<＜﹤‹〈⟨](?:\W{0,16}+d\W{0,4}+a\W{0,4}+t\W{0,4}+a(?![a-z])|\W{0,4}[/／][^<>\s]{0,8}[^\x00-\x7f])|&lt;/data",
    re.IGNORECASE,
)
_REF = re.compile(r"r(\d{1,9})(?:-(\d{1,9}))?([a-z]{2})")
_CITED_REF = re.compile(rf"(?<=\bref=){_REF.pattern}\b")


def ref_of(messages: Sequence[Message], first: int, last: int | None = None) -> str:
    """Names one message, or a run of them. Two check letters make another conversation's reference miss."""
    digest = messages[first if last is None else last].digest
    check = "".join(chr(ord("a") + byte % 26) for byte in digest[:2])
    return f"r{first}{check}" if last is None else f"r{first}-{last}{check}"


def resolve(ref: str, messages: Sequence[Message]) -> range | None:
    match = _REF.fullmatch(ref)
    if not match:
        return None
    first, last = int(match[1]), int(match[2]) if match[2] else None
    span = range(first, (first if last is None else last) + 1)
    return span if span and span.stop <= len(messages) and ref == ref_of(messages, first, last) else None


def cites_stale_ref(index: int, messages: Sequence[Message]) -> bool:
    """Whether a message cites something that is not before it, as an agent's summary of an earlier prompt does."""
    text = messages[index].text
    spans = (resolve(match[0], messages) for match in _CITED_REF.finditer(text)) if "ref=r" in text else ()
    return any(span is None or span.stop > index for span in spans)


def is_stale(ref: str, messages: Sequence[Message]) -> bool:
    """Whether a reference was cited before what it names existed. If it resolves all the same, that is by chance."""
    span = resolve(ref, messages)
    earlier = messages[: span.stop] if span else messages
    return bool(_REF.fullmatch(ref)) and any(
        each.role is not Role.RESULT and f"ref={ref}" in each.text for each in earlier
    )


def citing(ref: str, before: str = " ") -> str:
    """How a mark shows its reference. An empty `ref` means that no tool could fetch it, and shows nothing."""
    return f"{before}ref={ref}" if ref else ""


def without_refs(text: str, refs: Iterable[str]) -> str:
    """`text` as it reads when its marks do not show these references."""
    for ref in filter(None, refs):
        text = text.replace(citing(ref, ", "), "").replace(citing(ref), "")
    return text


def cleared(producer: str, ending: str, tokens: int, ref: str) -> str:
    about = " ".join(filter(None, [producer[:64], ending]))
    return f"[{about}{': ' if about else ''}{tokens} tokens cleared{citing(ref) or ','} don't guess]"


def middle_cut(text: str, tokens: int, ref: str, size: int | None = None) -> str:
    """`text` in about `tokens`: its start, a mark, and its end, where errors and totals usually are."""
    size = count_tokens(text) if size is None else size
    if size <= tokens:
        return text
    half = max(tokens - CUT_MARK_TOKENS, 0) // 2
    head, tail = head_within(text, half), tail_within(text, half)
    # Whole lines read better, where they cost little.
    if (end := head.rfind("\n")) > len(head) * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < len(tail) * 0.2:
        tail = tail[start + 1 :]
    missing = size - count_tokens(head) - count_tokens(tail)
    return f"{head}\n{gap(missing, ref)}\n{tail}"


def gap(tokens: int, ref: str) -> str:
    return f"[… {tokens} tokens cut here{citing(ref, ', ')}. Don't guess them …]"


def retrieved_gap(tokens: int, ref: str) -> str:
    return f"[{tokens} tokens of retrieved context cut here{citing(ref, ', ')}. Don't guess them]"


def shortened(text: str, tokens: int) -> str:
    """The start of `text`, with an ellipsis if there is more."""
    head = head_within(text, tokens)
    return head if head == text else f"{head}…"


def data_tag(texts: Sequence[str]) -> str:
    """The name of a tag to put around a tool's text, which nothing in `texts` can close or open."""
    return f"raw-{digest_of(*texts).hex()[:6]}" if any(map(_may_hold_data_tag, texts)) else "data"


def _may_hold_data_tag(text: str) -> bool:
    return (not text.isascii() or "<" in text or "&" in text) and _LIKE_DATA_TAG.search(text) is not None


def fenced(text: str) -> str:
    """`text` in a code fence that nothing in it can close."""
    fence = "`" * max(3, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))
    return f"{fence}\n{text}\n{fence}"

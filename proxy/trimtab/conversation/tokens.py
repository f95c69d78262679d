"""The local token count: o200k_base, shipped in the package so that nothing is downloaded."""

import binascii
import gzip
import threading
from importlib.resources import files

import tiktoken

from trimtab.conversation.memos import current_caches
from trimtab.conversation.pacing import give_way

# A megabyte of one character makes the tokenizer's regular expression panic, and its merges are quadratic.
SLICE_CHARS = 8192

_WORD_HEAD, _WORD_TAIL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_WITHOUT_LOOK_AHEAD = "|".join(
    [
        rf"[^\r\n\p{{L}}\p{{N}}]?{_WORD_HEAD}*{_WORD_TAIL}+{_CONTRACTION}",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_WORD_HEAD}+{_WORD_TAIL}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        r"\s*[\r\n]+",
    ]
)
# The group lets tiktoken try those branches in one pass, which takes a fifth off every count.
O200K_PATTERN = rf"(?:{_WITHOUT_LOOK_AHEAD})|\s+(?!\S)|\s+"

_WORTH_REMEMBERING_CHARS = 24

_loading = threading.Lock()
_loaded: list[tiktoken.Encoding] = []


def vocabulary() -> tiktoken.Encoding:
    """The encoding, built on first use. A server calls this at start so that no request waits for it."""
    if not _loaded:
        with _loading:
            if not _loaded:
                with (files(__package__) / "data/o200k_base.tiktoken.gz").open("rb") as packed:
                    rows = gzip.decompress(packed.read()).splitlines()
                ranks = {binascii.a2b_base64(row.partition(b" ")[0]): rank for rank, row in enumerate(rows)}
                _loaded.append(
                    tiktoken.Encoding("o200k", pat_str=O200K_PATTERN, mergeable_ranks=ranks, special_tokens={})
                )
    return _loaded[0]


def count_tokens(text: str) -> int:
    """Special-token strings count as plain text."""
    if len(text) < _WORTH_REMEMBERING_CHARS:
        return _counted(text)
    known = current_caches().token_counts
    if (tokens := known.get(text)) is None:
        tokens = _counted(text)
        known.put(text, tokens)
    return tokens


def _counted(text: str) -> int:
    give_way()
    encode = vocabulary().encode_ordinary
    if len(text) <= SLICE_CHARS:
        return len(encode(text))
    return sum(len(encode(text[start : start + SLICE_CHARS])) for start in range(0, len(text), SLICE_CHARS))


def head_within(text: str, tokens: int) -> str:
    """A long start of `text` that counts at most `tokens`."""
    return text[: _chars_within(text, tokens, from_end=False)]


def tail_within(text: str, tokens: int) -> str:
    """A long end of `text` that counts at most `tokens`."""
    return text[len(text) - _chars_within(text, tokens, from_end=True) :]


def _chars_within(text: str, tokens: int, from_end: bool) -> int:
    chars = min(len(text), max(tokens, 0) * 8)
    while chars:
        size = count_tokens(text[-chars:] if from_end else text[:chars])
        if size <= tokens:
            break
        chars = min(chars - 1, chars * tokens // size)
    return chars

"""A model's own byte-level BPE, rebuilt on tiktoken from the vocabulary in its GGUF metadata."""

import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tiktoken

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.tokens import SLICE_CHARS
from trimtab.upstream.word_patterns import FALLBACK_PATTERN, PATTERNS, WHOLE_WORDS

COUNTS_BYTES = 8 << 20
BYTES_A_TOKEN = 450  # of memory, in tiktoken's tables and ours

_CONTROL, _USER_DEFINED = 3, 4
_ABSENT = -1
# Every pattern ends a word here, so cutting long text at such a place changes no token.
_WORD_END = re.compile(r'[^\W_](?=[\s",.，。])')
# GGUF spells each byte as one printable character: itself if it is one, else the next free one from U+0100.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_TO_LATIN_1 = {0x100 + index: byte for index, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))}


class Tokenizer:
    """Building and counting take CPU time: call them off the event loop."""

    def __init__(
        self, tokens: Sequence[str], kinds: Sequence[int], merges: Sequence[str], pre: str, adds_start: bool
    ) -> None:
        self.exact = pre in PATTERNS
        self.size = len(tokens) * BYTES_A_TOKEN + COUNTS_BYTES
        self._start_tokens = int(adds_start)
        self._counts: BoundedCache[tuple[int, int], int] = BoundedCache(COUNTS_BYTES)
        self._specials: dict[str, int] = {}
        ordinary: dict[bytes, int] = {}
        for token_id, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
            if kind in (_CONTROL, _USER_DEFINED) and token:
                self._specials[token] = token_id
            elif spelled := _bytes_of(token):
                ordinary[spelled] = token_id
        # tiktoken merges in the order of its ranks, which a GGUF keeps in the merges and not in the ids.
        ranks = {bytes([byte]): byte for byte in range(256)}
        for merge in merges:
            if (merged := _bytes_of(merge.replace(" ", "", 1))) in ordinary:
                ranks.setdefault(merged, len(ranks))
        if pre in WHOLE_WORDS:
            for spelled in ordinary:
                ranks.setdefault(spelled, len(ranks))
        self._ids = array("i", (ordinary.get(spelled, _ABSENT) for spelled in ranks))
        pattern = PATTERNS.get(pre, FALLBACK_PATTERN)
        self._encoding = tiktoken.Encoding(pre, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._special_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    @classmethod
    def from_gguf(cls, info: Mapping[str, Any]) -> "Tokenizer | None":
        """None unless the metadata holds a whole byte-level vocabulary."""
        tokens, kinds, merges = (info.get(f"tokenizer.ggml.{name}") for name in ("tokens", "token_type", "merges"))
        if info.get("tokenizer.ggml.model") != "gpt2" or not tokens or not merges:
            return None
        pre = str(info.get("tokenizer.ggml.pre") or "default")
        # Ollama writes `default` for the models that its own engine runs, each with a pattern that it does not show.
        if pre == "default" and info.get("general.architecture") != "llama":
            pre = "unknown"
        adds_start = bool(info.get("tokenizer.ggml.add_bos_token", pre in WHOLE_WORDS))
        try:
            return cls(tokens, kinds or [1] * len(tokens), merges, pre, adds_start)
        except (TypeError, ValueError, AttributeError):
            return None

    def count(self, text: str) -> int:
        """Of a whole prompt. Segments are remembered, so a growing history costs only its new part."""
        total = self._start_tokens
        for segment in self._segments(text):
            key = (len(segment), hash(segment))
            tokens = self._counts.get(key)
            if tokens is None:
                tokens = len(self.encode(segment))
                self._counts.put(key, tokens, 0)
            total += tokens
        return total

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for segment in self._segments(text):
            if segment in self._specials:
                ids.append(self._specials[segment])
            else:
                # As in llama.cpp, a byte that the vocabulary lacks is dropped.
                found = map(self._ids.__getitem__, self._encoding.encode_ordinary(segment))
                ids += [token_id for token_id in found if token_id != _ABSENT]
        return ids

    def _segments(self, text: str) -> Iterator[str]:
        start = 0
        for special in self._special_pattern.finditer(text):
            yield from _slices(text, start, special.start())
            yield special[0]
            start = special.end()
        yield from _slices(text, start, len(text))


def _slices(text: str, start: int, end: int) -> Iterator[str]:
    while end - start > SLICE_CHARS:
        word_end = _WORD_END.search(text, start + SLICE_CHARS // 2, start + SLICE_CHARS)
        cut = word_end.end() if word_end else start + SLICE_CHARS
        yield text[start:cut]
        start = cut
    if start < end:
        yield text[start:end]


def _bytes_of(token: str) -> bytes:
    """Empty for a token that is not spelled in bytes, which no text can produce."""
    try:
        return token.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:
        return b""

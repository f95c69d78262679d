"""Lexical ranking in any script: text becomes terms, and BM25 scores documents against a query."""

import math
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

import Stemmer

from trimtab.conversation.stop_words import STOP_WORDS

Key = TypeVar("Key", bound=Hashable)

MAX_WORD_CHARS = 64
SATURATION = 1.2
LENGTH_BIAS = 0.75

# Thai, Lao, Myanmar, Khmer, kana and Han leave no spaces between words. Hangul glues its particles on.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
# `\w` leaves out the vowel signs of Hebrew, Arabic and the Indic scripts.
_SIGNS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+")
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_SIGNS}])+)")
_CHINESE_PARTICLE = re.compile("[的吗呢吧]")
_HUMP = re.compile(r"(?<=[a-zа-я])(?=[A-ZА-Я])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_LANGUAGE_OF_SCRIPT = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
}


def terms(text: str) -> list[str]:
    """The words of `text` that carry meaning, stemmed, in order and with repeats."""
    found: list[str] = []
    if text.isascii():
        for word in _ASCII_WORD.findall(text):
            found += _word_terms(word[:MAX_WORD_CHARS])
        return found
    for run, word in _WORD.findall(_normalised(text)):
        found += _bigrams(run) if run else _word_terms(word[:MAX_WORD_CHARS])
    return found


def _normalised(text: str) -> str:
    # In slices, since normalising a run of combining marks takes quadratic time.
    return "".join(unicodedata.normalize("NFKC", text[start : start + 256]) for start in range(0, len(text), 256))


def _bigrams(run: str) -> Iterator[str]:
    for phrase in filter(None, _CHINESE_PARTICLE.split(run)):
        pairs = (phrase[start : start + 2] for start in range(max(len(phrase) - 1, 1)))
        yield from (pair for pair in pairs if pair not in STOP_WORDS)


@lru_cache(maxsize=32_768)  # Words are cut to MAX_WORD_CHARS, so this bounds its bytes too.
def _word_terms(word: str) -> tuple[str, ...]:
    parts = _HUMP.split(word)
    if len(parts) == 2:
        parts.append(word)  # "GitHub" must match "github".
    folded = (part.casefold().replace("ё", "е") for part in parts)
    return tuple(_stemmers.stem(part) for part in folded if part not in STOP_WORDS)


class _Stemmers(threading.local):
    """A Snowball stemmer keeps state while it works, so each thread has its own."""

    def __init__(self) -> None:
        self._by_language: dict[str, Stemmer.Stemmer] = {}

    def stem(self, word: str) -> str:
        language = _LANGUAGE_OF_SCRIPT.get(unicodedata.name(word[0], "").partition(" ")[0])
        if language is None:
            return word
        if language not in self._by_language:
            self._by_language[language] = Stemmer.Stemmer(language, 0)
        return str(self._by_language[language].stemWord(word)) or word


_stemmers = _Stemmers()


def rarity(holders: int, documents: int) -> float:
    """BM25's weight for a term that `holders` of the documents contain. Always above zero."""
    return math.log(1 + (documents - holders + 0.5) / (holders + 0.5))


def strength(repeats: int, relative_length: float) -> float:
    """BM25's credit for a term repeated in a document that is `relative_length` times the mean length."""
    return repeats * (SATURATION + 1) / (repeats + SATURATION * (1 - LENGTH_BIAS + LENGTH_BIAS * relative_length))


class Bm25(Generic[Key]):
    """An index that documents can join and leave. Equal calls give equal scores, in equal order."""

    __slots__ = ("_counts", "_holders", "_lengths", "total_length")

    def __init__(self) -> None:
        self._counts: dict[Key, Mapping[str, int]] = {}
        self._lengths: dict[Key, int] = {}
        self._holders: dict[str, dict[Key, None]] = {}
        self.total_length = 0

    def __len__(self) -> int:
        return len(self._counts)

    @property
    def vocabulary(self) -> int:
        return len(self._holders)

    def add(self, key: Key, terms: Sequence[str]) -> None:
        """Replaces any document with the same key."""
        self.remove(key)
        self._counts[key] = counts = Counter(terms)
        self._lengths[key] = len(terms)
        self.total_length += len(terms)
        for term in counts:
            self._holders.setdefault(term, {})[key] = None

    def remove(self, key: Key) -> None:
        self.total_length -= self._lengths.pop(key, 0)
        for term in self._counts.pop(key, ()):
            del self._holders[term][key]
            if not self._holders[term]:
                del self._holders[term]

    def scores(self, query_terms: Iterable[str]) -> dict[Key, float]:
        """Scores of the documents that share a term with the query. A term that the query repeats counts once."""
        found: dict[Key, float] = {}
        for term in dict.fromkeys(query_terms):
            if holders := self._holders.get(term):
                weight, mean_length = rarity(len(holders), len(self)), self.total_length / len(self)
                for key in holders:
                    credit = strength(self._counts[key][term], self._lengths[key] / mean_length)
                    found[key] = found.get(key, 0.0) + weight * credit
        return found

    def holders(self, wanted: Collection[str]) -> dict[str, dict[Key, None]]:
        """For each wanted term that is indexed, its documents, earliest added first. Not to be changed."""
        return {term: self._holders[term] for term in self._holders.keys() & wanted}

    def counts(self, key: Key) -> Mapping[str, int]:
        return self._counts[key]

    def length(self, key: Key) -> int:
        return self._lengths[key]

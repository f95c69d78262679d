"""How much a word tells, going by how rare it is in its language.

The tokenizer's vocabulary lists pieces of text from the most frequent down, in every script, so no word list is needed.
"""

import math
import unicodedata
from collections import Counter
from functools import cache, lru_cache

from trimtab.conversation.ranking import MAX_WORD_CHARS, terms
from trimtab.conversation.tokens import vocabulary

# A weight is the logarithm of a word's rank over COMMON_RANK: "use" has 0.9, "session" 2.5 and "billing" 4.6.
COMMON_RANK, RARE_RANK = 500, 60_000
LEAST, NUMBER = 0.3, 1.0
# Where words are not spaced, terms are overlapping pairs of characters, and many straddle two words.
UNLISTED_PAIR = 2.5
SAMPLE_STEP = 25


def term_weights(text: str) -> dict[str, float]:
    """Each term of the text, with its weight."""
    return {term: weight for word in text.split() for term, weight in _weighed(word[: 8 * MAX_WORD_CHARS])}


@lru_cache(maxsize=8_192)
def _weighed(word: str) -> tuple[tuple[str, float], ...]:
    """A word that makes one term is looked up as it is spelled, since a stem is often no word."""
    found = terms(word)
    if len(found) == 1:
        spelled = "".join(character for character in word.lower() if unicodedata.category(character)[0] in "LMN")
        if spelled[:2] == found[0][:2]:
            return ((found[0], _weight(spelled)),)
    return tuple((term, _weight(term)) for term in found)


def _weight(word: str) -> float:
    if word.isdecimal():
        return NUMBER
    script = _script_of(word)
    is_spaced = script not in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "MYANMAR", "KHMER")
    first, *rest = vocabulary().encode_ordinary(f" {word}" if is_spaced else word)
    if rest and not is_spaced:
        return UNLISTED_PAIR
    # Other scripts have fewer tokens, and those rank later, so a word is ranked among its own script's.
    rank = RARE_RANK if rest else first if script == "LATIN" else first * _shares().get(script, 1.0)
    return max(math.log(min(rank + 1, RARE_RANK) / COMMON_RANK), LEAST)


def _script_of(word: str) -> str:
    return unicodedata.name(word[-1], "").partition(" ")[0]


@cache
def _shares() -> dict[str, float]:
    """The share of the vocabulary that each script has, from a sample."""
    sample = range(0, vocabulary().n_vocab, SAMPLE_STEP)
    counts = Counter(_script_of(vocabulary().decode([token])) for token in sample)
    return {script: count / len(sample) for script, count in counts.items()}

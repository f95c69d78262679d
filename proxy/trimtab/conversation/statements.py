"""What a user stated, such as a fact or a rule, and which statements to keep when not all fit.

No phrase tells a statement from a request in every language, so two signs of the conversation itself do. A request gets
a long answer, where a statement gets a short one. And requests repeat each other's wording, where a statement
says something new.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.conversation.asking import own_words
from trimtab.conversation.model import Message, Role
from trimtab.conversation.passage_index import search_terms
from trimtab.conversation.spans import is_question, sentences
from trimtab.conversation.tokens import count_tokens

# Allowances, not tunings. A line is a sentence or two, and so is a short answer.
LINE_TOKENS = 48
WORK_TOKENS = 1000  # what an answer counts for if it calls tools
# Wording is compared in runs of so many UTF-8 bytes: about a word in any script.
SHINGLE_BYTES = 6
# Wording is usual once so many statements have it. Two may be a fact and its correction.
USUAL_COUNT = 3


class Statement(NamedTuple):
    text: str
    tokens: int
    exchange_tokens: int  # of the rest of its message and of the answer: the more, the less it was said for itself
    is_aside: bool = False  # it is part of a longer message, and got a long answer


def answer_tokens(messages: Sequence[Message], index: int) -> int:
    """The size of the model's answer to the message at `index`."""
    answer = next((message for message in messages[index + 1 : index + 9] if message.role is Role.ASSISTANT), None)
    return WORK_TOKENS if answer is None or answer.calls else count_tokens(answer.text)


def statements_in(text: str, answer_tokens: int) -> list[Statement]:
    """The sentences of a line's length that ask nothing. A message of that length stays whole."""
    parts, found = own_words(text), []
    typed = sum(map(count_tokens, parts))
    is_aside = typed > LINE_TOKENS and answer_tokens > LINE_TOKENS
    for words in parts:
        said = sentences(words)
        asks = any(map(is_question, said))
        for line in [words] if typed <= LINE_TOKENS and not asks else said:
            tokens = count_tokens(line)
            if tokens <= LINE_TOKENS and search_terms(line) and not is_question(line):
                found.append(Statement(line, tokens, typed - tokens + answer_tokens, is_aside))
    return found


def latest_of(statements: Sequence[Statement]) -> list[Statement]:
    """Each text once, where it was said last, and as it got the shortest answer."""
    latest: dict[str, Statement] = {}
    for statement in statements:
        latest[statement.text] = min(statement, latest.pop(statement.text, statement))
    return list(latest.values())


def by_worth(statements: Sequence[Statement]) -> list[tuple[int, bool]]:
    """Their places, the first to keep first, each with whether it is likely to be a statement at all.

    One that takes up an earlier one's words may correct it, and so is never dropped before it.
    """
    wordings = [_shingles(statement.text) for statement in statements]
    counts = Counter(shingle for wording in wordings for shingle in wording)
    ranks: list[tuple[bool, float]] = []
    best_by_term: dict[str, tuple[tuple[bool, float], frozenset[str]]] = {}
    for statement, wording in zip(statements, wordings, strict=True):
        novelty = (1 + sum(counts[shingle] < USUAL_COUNT for shingle in wording)) / (1 + len(wording))
        is_likely = statement.exchange_tokens <= LINE_TOKENS or novelty > 1 / 2
        rank = is_likely, novelty / (LINE_TOKENS + statement.exchange_tokens + statement.tokens)
        terms = frozenset(search_terms(statement.text[: 8 * LINE_TOKENS]))
        earlier = (best_by_term[term] for term in terms.intersection(best_by_term))
        rank = max([rank, *(better for better, said in earlier if 2 * len(said & terms) > len(said) and is_likely)])
        best_by_term |= {term: (rank, terms) for term in terms if best_by_term.get(term, (rank,))[0] <= rank}
        ranks.append(rank)
    order = sorted(range(len(ranks)), key=lambda place: (ranks[place], place), reverse=True)
    return [(place, ranks[place][0]) for place in order]


def _shingles(text: str) -> frozenset[bytes]:
    data = text[: 8 * LINE_TOKENS].casefold().encode("utf-8", "surrogatepass")
    return frozenset(data[start : start + SHINGLE_BYTES] for start in range(max(len(data) - SHINGLE_BYTES, 0) + 1))

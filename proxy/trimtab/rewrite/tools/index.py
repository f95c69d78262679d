"""A request's tools, slimmed and indexed once for all the requests that carry the same list."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from trimtab.conversation.memos import Memo, Use
from trimtab.conversation.model import Offer, Tool, ToolSet, digest_of
from trimtab.conversation.ranking import Bm25, rarity, terms
from trimtab.policy.globs import matches
from trimtab.policy.schema import ToolsPolicy
from trimtab.recognise.tools import PLAIN_WORDS
from trimtab.rewrite.compact.schemas import slim_tool
from trimtab.rewrite.tools.core import core_places
from trimtab.rewrite.tools.finishing import finishing_places
from trimtab.rewrite.tools.relatedness import relatedness

# Bounds on the text that is read, on the words in the hint of the search tool, and on memory.
QUERY_CHARS = 8000
SYSTEM_CHARS = 60_000
TOOL_CHARS = 4000
PARAMETER_DEPTH = 3
KINDS = 24
_BYTES_PER_TOKEN = 60
_WORD = re.compile(r"[\w-]++(?:\.[\w-]++)*", re.ASCII)
_QUOTED = re.compile(r"[`'\"]([\w.-]++)[`'\"(]")
_COMPOUND = re.compile(r"[_.-]|[a-z][A-Z]")
_NAME_PART = re.compile(r"[A-Z]?[a-z]{3,20}|[^\W\d_a-zA-Z]{2,20}")
_VERBS = frozenset(terms(PLAIN_WORDS))


class ToolIndex:
    """Ranks and sizes a request's tools. Each is known by its place in the client's list."""

    def __init__(self, toolset: ToolSet, policy: ToolsPolicy) -> None:
        self._digest = toolset.digest
        self.tools = [slim_tool(tool) if policy.slim else tool for tool in toolset.tools]
        self.offers = tuple(Offer(tool, p, tool is not toolset.tools[p]) for p, tool in enumerate(self.tools))
        self.tokens = sum(tool.tokens for tool in self.tools)
        listed = list(enumerate(self.tools))
        self.banned = frozenset(p for p, tool in listed if not tool.fixed and matches(tool.name, policy.never))
        self.allowed = [place for place, _ in listed if place not in self.banned]
        self.allowed_tokens = self.tokens_of(self.allowed)
        demanded = {p for p, tool in listed if tool.fixed or matches(tool.name, policy.always)}
        self.core = [place for place in core_places(self.tools) if place not in self.banned]
        self.essential = sorted((demanded | finishing_places(self.tools, self.core)) - self.banned)
        self._places = {tool.name: place for place, tool in reversed(listed)}

    def tokens_of(self, places: Iterable[int]) -> int:
        return sum(self.tools[place].tokens for place in places)

    def places_of(self, names: Iterable[str], even_banned: bool = False) -> list[int]:
        places = {self._places[name] for name in names if name in self._places}
        return sorted(places if even_banned else places - self.banned)

    def named_in(self, text: str) -> list[int]:
        """The tools that a text names. A name that is also a plain word counts only in quotes."""
        text = text[:SYSTEM_CHARS]
        known = self._places.keys() & _WORD.findall(text)
        return self.places_of([*filter(_COMPOUND.search, known), *_QUOTED.findall(text)])

    def scores(self, query: str) -> dict[int, float]:
        """The BM25 scores of the allowed tools that share a word with the query."""
        scores = self._bm25.scores(_query_terms(query))
        return {place: round(score, 6) for place, score in scores.items() if place not in self.banned}

    def coverage(self, query: str, place: int) -> float:
        """The share that this tool has of the query's words that any tool has; 0 unless one is in its name."""
        words = _query_terms(query)
        holders = self._bm25.holders(words)
        # Names are in Latin letters, so words of another script can only match a description.
        if all(word.isascii() for word in holders) and holders.keys().isdisjoint(terms(self.tools[place].name)):
            return 0.0
        weights = {word: rarity(len(holders[word]), len(self.tools)) for word in words if word in holders}
        return sum(weight for word, weight in weights.items() if place in holders[word]) / sum(weights.values())

    def relatedness(self, system: str, own: Collection[int]) -> list[float]:
        key = digest_of(self._digest, str(self.tokens), system, repr(sorted(own)))
        scores = _relatedness.get(key)
        if scores is None:
            counts = [self._bm25.counts(place) for place in range(len(self.tools))]
            scores = relatedness(counts, set(terms(system[:SYSTEM_CHARS])), set(own))
            _relatedness.put(key, scores, 200 + 40 * len(scores))
        return scores

    def kinds(self, places: Iterable[int]) -> list[str]:
        """A few words of these tools' names that between them cover most of the tools."""
        names = [self._topics[place] for place in places]
        kinds: list[str] = []
        while len(kinds) < KINDS and (counts := Counter(word for name in names for word in name)):
            kinds.append(counts.most_common(1)[0][0])
            names = [name for name in names if kinds[-1] not in name]
        return kinds

    @cached_property
    def _topics(self) -> list[list[str]]:
        parts = [dict.fromkeys(map(str.lower, _NAME_PART.findall(tool.name[:200]))) for tool in self.tools]
        return [[word for word in words if not _VERBS.issuperset(terms(word))] for words in parts]

    @cached_property
    def _bm25(self) -> Bm25[int]:
        index: Bm25[int] = Bm25()
        for place, tool in enumerate(self.tools):
            index.add(place, _terms_of(tool))
        return index


_indexes: Memo[tuple[bytes, ToolsPolicy], ToolIndex] = Memo(Use.TOOL_INDEXES)
_relatedness: Memo[bytes, list[float]] = Memo(Use.TOOL_RELATEDNESS)


def index_of(toolset: ToolSet, policy: ToolsPolicy) -> ToolIndex:
    index = _indexes.get((toolset.digest, policy))
    if index is None:
        index = ToolIndex(toolset, policy)
        _indexes.put((toolset.digest, policy), index, toolset.tokens * _BYTES_PER_TOKEN)
    return index


def _query_terms(query: str) -> list[str]:
    """The terms at both ends: a long message says what it wants before or after what it quotes."""
    half = QUERY_CHARS // 2
    return terms(query if len(query) <= QUERY_CHARS else f"{query[:half]}\n{query[-half:]}")


def _terms_of(tool: Tool) -> list[str]:
    about = " ".join([tool.description[:TOOL_CHARS], *_parameter_words(tool.parameters, PARAMETER_DEPTH)])
    return terms(tool.name) * 2 + terms(about[: 2 * TOOL_CHARS])


def _parameter_words(schema: Mapping[str, Any], depth: int) -> Iterator[str]:
    properties = schema.get("properties")
    for name, detail in properties.items() if isinstance(properties, dict) and depth else ():
        yield name
        if isinstance(detail, dict):
            yield str(detail.get("description", ""))
            yield str(detail.get("enum", ""))
            items = detail.get("items")
            yield from _parameter_words(items if isinstance(items, dict) else detail, depth - 1)

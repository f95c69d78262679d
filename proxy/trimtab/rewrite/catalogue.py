"""A request's tools, slimmed and ranked once for all the requests that carry the same list."""

from collections.abc import Iterator, Mapping
from typing import Any

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Offer, Tool, ToolSet
from trimtab.conversation.ranking import Bm25, terms
from trimtab.rewrite.compact.schemas import slim_tool

QUERY_CHARS = 8000
_BYTES_PER_TOKEN = 60


class Catalogue:
    def __init__(self, toolset: ToolSet, slim: bool) -> None:
        shown = [slim_tool(tool) if slim else tool for tool in toolset.tools]
        self.offers = tuple(Offer(tool, index, tool is not toolset.tools[index]) for index, tool in enumerate(shown))
        self.tokens = sum(tool.tokens for tool in shown)
        self._index: Bm25[int] | None = None

    def ranked(self, query: str) -> list[tuple[int, float]]:
        """Tools that share a word with the query, best first, with their scores."""
        if self._index is None:
            index: Bm25[int] = Bm25()
            for place, offer in enumerate(self.offers):
                index.add(place, _terms_of(offer.tool))
            self._index = index
        scores = self._index.scores(terms(query[:QUERY_CHARS]))
        # Rounded, since the order in which a score is summed may differ between processes.
        return sorted(((place, round(score, 6)) for place, score in scores.items()), key=lambda p: (-p[1], p[0]))


_catalogues: BoundedCache[tuple[bytes, bool], Catalogue] = BoundedCache(24 << 20)


def catalogue_of(toolset: ToolSet, slim: bool) -> Catalogue:
    catalogue = _catalogues.get((toolset.digest, slim))
    if catalogue is None:
        catalogue = Catalogue(toolset, slim)
        _catalogues.put((toolset.digest, slim), catalogue, toolset.tokens * _BYTES_PER_TOKEN)
    return catalogue


def _terms_of(tool: Tool) -> list[str]:
    return terms(tool.name) * 2 + terms(" ".join([tool.description, *_parameter_words(tool.parameters)]))


def _parameter_words(schema: Mapping[str, Any]) -> Iterator[str]:
    properties = schema.get("properties")
    for name, detail in properties.items() if isinstance(properties, dict) else ():
        yield name
        if isinstance(detail, dict):
            yield str(detail.get("description", ""))
            yield str(detail.get("enum", ""))

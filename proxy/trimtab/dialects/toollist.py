"""A request's tools array: read once for all the requests that repeat it, and written back with fewer or more."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.conversation.memos import Memo, Use
from trimtab.conversation.model import Offer, Tool, ToolSet
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Unreadable
from trimtab.dialects.breakpoints import Breakpoint, breakpoints_on, without_breakpoints
from trimtab.dialects.codec import Encoded, Json

MAX_TOOLS = 10_000
_PARSED_BYTES_PER_BYTE = 8


class ToolShape(ABC):
    """How a format spells a tool."""

    @abstractmethod
    def read(self, tool: Json) -> Tool: ...

    @abstractmethod
    def write(self, tool: Tool) -> Json:
        """One of ours."""

    @abstractmethod
    def edit(self, source: Json, tool: Tool) -> Json:
        """`source` with the description and the parameters of `tool`."""

    def elements(self, array: bytes) -> list[bytes]:
        """The request's tools, one an element. Raises `codec.TooMany` past `MAX_TOOLS`."""
        return codec.elements(array, MAX_TOOLS)

    def is_deferred(self, tool: Json) -> bool:
        """Whether it is always sent, and is no part of the prompt's opening."""
        return False

    def deferring(self, tool: Json) -> Json:
        """The tool, declared without being shown to the model. Only for a format with late tools."""
        return tool

    def array(self, shown: list[bytes], deferred: list[bytes]) -> bytes:
        return codec.join_elements([*shown, *deferred])


@dataclass(frozen=True, slots=True)
class ToolList:
    """The tools that the model is shown from the start. Deferred ones are kept apart, and always sent:
    they take no room and are no part of the prompt's prefix, so one that a client appends in mid-run changes nothing.
    """

    shape: ToolShape
    toolset: ToolSet = field(default_factory=ToolSet)
    encoded: Sequence[bytes] = ()
    breakpoints: Sequence[tuple[int, Breakpoint]] = ()
    deferred: Sequence[bytes] = ()
    deferred_by_name: Mapping[str, Tool] = field(default_factory=dict)

    def is_unchanged(self, offers: Sequence[Offer]) -> bool:
        return len(offers) == len(self.encoded) and all(
            offer.source == index and not offer.edited for index, offer in enumerate(offers)
        )

    def render(self, offers: Sequence[Offer], later: Sequence[Offer] = ()) -> bytes:
        """`later` are declared without being shown to the model."""
        written = [self.written(offer) for offer in offers]
        positions = {offer.source: position for position, offer in enumerate(offers)}
        end = len(offers) - 1
        for source, point in self.breakpoints:
            position = positions.get(source)
            # A breakpoint on the last tool means "cache all the tools", so it follows the end of the list.
            if offers and position != end and (position is None or source == len(self.encoded) - 1):
                if position is not None:
                    written[position] = codec.dumps(without_breakpoints(codec.loads(written[position])))
                written[end] = codec.dumps(codec.loads(written[end]) | {point.key: point.value})
        deferred = [codec.dumps(self.shape.deferring(self.bare(offer))) for offer in later]
        return self.shape.array(written, [*deferred, *self.deferred])

    def bare(self, offer: Offer) -> Json:
        return without_breakpoints(codec.loads(self.written(offer)))

    def written(self, offer: Offer) -> bytes:
        tool = offer.tool
        if offer.source is None:
            return codec.dumps(self.shape.write(tool))
        source = self.encoded[offer.source]
        if not offer.edited or tool.fixed:
            return source
        known = _edits.get((self.shape, source))
        if known and (known[0].description, known[0].parameters) == (tool.description, tool.parameters):
            return known[1]
        written = codec.dumps(self.shape.edit(codec.loads(source), tool))
        _edits.put((self.shape, source), (tool, written), len(source) + len(written) * _PARSED_BYTES_PER_BYTE)
        return written


_lists: Memo[tuple[ToolShape, bytes], ToolList] = Memo(Use.TOOL_LISTS)
_edits: Memo[tuple[ToolShape, bytes], tuple[Tool, bytes]] = Memo(Use.WRITTEN_TOOLS)


def read_tools(shape: ToolShape, array: Encoded | None) -> ToolList:
    if array is None or codec.is_null(array):
        return ToolList(shape)
    data = bytes(array)
    if known := _lists.get((shape, data)):
        return known
    try:
        encoded = shape.elements(data)
    except codec.TooMany:
        raise ProxyError(413, "too_many_tools", f"The request has more than {MAX_TOOLS:,} tools.") from None
    tools = [codec.loads(tool) for tool in encoded]
    if not all(isinstance(tool, dict) for tool in tools):
        raise Unreadable("a tool is not an object")
    shown = [place for place, tool in enumerate(tools) if not shape.is_deferred(tool)]
    deferred = [place for place, tool in enumerate(tools) if shape.is_deferred(tool)]
    found = ToolList(
        shape,
        ToolSet([shape.read(tools[place]) for place in shown]),
        [encoded[place] for place in shown],
        [(index, point) for index, place in enumerate(shown) for point in breakpoints_on(tools[place])],
        [encoded[place] for place in deferred],
        {tool.name: tool for tool in (shape.read(tools[place]) for place in deferred)},
    )
    _lists.put((shape, data), found, len(data) * _PARSED_BYTES_PER_BYTE)
    return found

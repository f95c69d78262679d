"""A request's tools array: read once for all the requests that repeat it, and written back with fewer or more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Offer, Tool, ToolSet
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Unreadable
from trimtab.dialects.breakpoints import Breakpoint, breakpoints_on, without_breakpoints
from trimtab.dialects.codec import Encoded, Json, as_object, as_objects, as_text

MAX_TOOLS = 10_000
_CACHE_BYTES = 10 << 20
_EDITS_CACHE_BYTES = 4 << 20
_PARSED_BYTES_PER_BYTE = 8


@dataclass(frozen=True, slots=True)
class ToolShape:
    """How a wire spells a function tool."""

    nested: bool  # its definition sits under `function`
    schema_key: str
    type_name: str = ""
    own_fields: tuple[tuple[str, bool], ...] = ()

    def definition(self, tool: Json) -> Json:
        return as_object(tool.get("function")) if self.nested else tool

    def read(self, tool: Json) -> Tool:
        definition = self.definition(tool)
        kind = as_text(tool.get("type"))
        name, schema = as_text(definition.get("name")), definition.get(self.schema_key)
        is_function = kind in ("", self.type_name or "custom") and isinstance(schema, dict | None)
        if name and is_function:
            return Tool(name, as_text(definition.get("description")), schema or {})
        # An MCP server's credentials are not shown to the model, and change while a conversation lasts.
        shown = {
            key: value for key, value in without_breakpoints(tool).items() if key not in ("authorization", "headers")
        }
        if kind == "namespace":
            shown["tools"] = [member for member in as_objects(tool.get("tools")) if not member.get("defer_loading")]
        return Tool(name_in(tool) or as_text(tool.get("server_label")) or kind, parameters=shown, fixed=True)

    def tokens_of(self, tools: Any) -> int:
        return sum(self.read(tool).tokens for tool in as_objects(tools))

    def write(self, tool: Tool) -> Json:
        definition = {"name": tool.name, "description": tool.description, self.schema_key: dict(tool.parameters)}
        head = {"type": self.type_name} if self.type_name else {}
        return head | ({"function": definition} if self.nested else definition) | dict(self.own_fields)

    def edit(self, source: Json, tool: Tool) -> Json:
        definition = self.definition(source)
        for key, value in (("description", tool.description), (self.schema_key, dict(tool.parameters))):
            if value or definition.get(key):
                definition[key] = value
        return source


def name_in(tool: Json) -> str:
    """The name in a tool or a tool choice, which is either at its top or under the key that its type names."""
    return as_text(tool.get("name")) or as_text(as_object(tool.get(as_text(tool.get("type")))).get("name"))


@dataclass(frozen=True, slots=True)
class ToolList:
    """The tools that the model is shown from the start. Those with `defer_loading` are kept apart, and always sent:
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
        written += [codec.dumps(self.bare(offer) | {"defer_loading": True}) for offer in later]
        return codec.join_elements([*written, *self.deferred])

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


_lists: BoundedCache[tuple[ToolShape, bytes], ToolList] = BoundedCache(_CACHE_BYTES)
_edits: BoundedCache[tuple[ToolShape, bytes], tuple[Tool, bytes]] = BoundedCache(_EDITS_CACHE_BYTES)


def read_tools(shape: ToolShape, array: Encoded | None) -> ToolList:
    if array is None or codec.is_null(array):
        return ToolList(shape)
    data = bytes(array)
    if known := _lists.get((shape, data)):
        return known
    try:
        encoded = codec.elements(data, MAX_TOOLS)
    except codec.TooMany:
        raise ProxyError(413, "too_many_tools", f"The request has more than {MAX_TOOLS:,} tools.") from None
    tools = [codec.loads(tool) for tool in encoded]
    if not all(isinstance(tool, dict) for tool in tools):
        raise Unreadable("a tool is not an object")
    shown = [place for place, tool in enumerate(tools) if not tool.get("defer_loading")]
    deferred = [place for place, tool in enumerate(tools) if tool.get("defer_loading")]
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

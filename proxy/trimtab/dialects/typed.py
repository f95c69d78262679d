"""What the formats of OpenAI, Anthropic and Ollama spell alike: `content`, `tool_choice`, and parts with a `type`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from trimtab.conversation.model import Offer, Role, Tool
from trimtab.dialects import codec
from trimtab.dialects.base import Unreadable
from trimtab.dialects.breakpoints import OPENAI_KEY, Breakpoint, breakpoints_in, without_breakpoints
from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.dialects.content import MEDIA_GONE, OtherPart, PartShape, readable
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import KnownFields, merged
from trimtab.dialects.images import image_in
from trimtab.dialects.pieces import Piece
from trimtab.dialects.request import WireRequest
from trimtab.dialects.toollist import ToolShape

BLOB_KEYS = ("images", "image_url", "url", "data", "file_data", "signature", "encrypted_content")
_TEXT_TYPES = ("text", "input_text", "output_text")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "screenshot")
# These stand for, or change, what came before them, so a history is wrong without them.
_INDISPENSABLE_TYPES = ("compaction", "tool_addition", "tool_removal", "mcp_tool_listing")
_TEXT_FIELDS = KnownFields(("type", "text", "citations", "logprobs"))


def is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_thinking(part: Json) -> bool:
    return part.get("type") in _THINKING_TYPES


def is_media(part: Json) -> bool:
    return any(word in str(part.get("type", "")) for word in _MEDIA_WORDS)


def signature_of(part: Json) -> str:
    """Anthropic's signature on a thinking block, or on OpenRouter's copy of one. Empty for any other part."""
    if as_text(part.get("type")).startswith("reasoning."):
        origin = as_text(part.get("format"))
        if not (origin.startswith("anthropic") if origin else part.get("signature")):
            return ""
    elif not is_thinking(part):
        return ""
    return as_text(part.get("signature") or part.get("data"))


def parts_of(content: Any) -> list[Json]:
    if content is None:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise Unreadable("content is neither a string nor a list of parts")
    return content


def _tools_named(parts: Sequence[Json]) -> Iterator[str]:
    for part in parts:
        if part.get("type") == "tool_reference":
            yield as_text(part.get("tool_name") or part.get("name"))
        yield from _tools_named([as_object(part["tool"])] if "tool" in part else as_objects(part.get("tool_changes")))
        yield from _tools_named(as_objects(as_object(part.get("content")).get("tool_references")))


def foreign_in_text(content: Any) -> tuple[str, ...]:
    """The unknown fields on a result's text parts, which an edit would join into one."""
    return merged(*(_TEXT_FIELDS.foreign_in(part) for part in as_objects(content) if is_text(part)))


def read_system(content: Any) -> Piece:
    return Piece(PARTS.message_of(Role.SYSTEM, parts_of(content)), b"", breakpoints_in({"content": content}))


class TypedParts(PartShape):
    is_text = staticmethod(is_text)
    is_media = staticmethod(is_media)
    signature_of = staticmethod(signature_of)

    def __init__(self, text_type: str) -> None:
        self._text_type = text_type

    def text_part(self, text: str) -> Json:
        return {"type": self._text_type, "text": text}

    def thought_in(self, part: Json) -> str | None:
        return readable(part.get("thinking")) if is_thinking(part) else None

    def read_other(self, part: Json) -> OtherPart:
        kind, meaning = part.get("type"), without_breakpoints(part)
        link = as_object(part.get("image_url") or part.get("source"))
        data = as_text(link.get("url") or link.get("data") or part.get("image_url") or part.get("data"))
        # The model reads a document's or an unknown part's words, so they must count against the window.
        has_words = not is_media(part) or link.get("type") in ("text", "content")
        return OtherPart(
            meaning,
            readable([value for key, value in meaning.items() if key != "type"]) if has_words else "",
            image_in(data, as_text(link.get("detail") or part.get("detail"))) if is_media(part) else None,
            indispensable=kind in _INDISPENSABLE_TYPES,
            supersedes=kind == "compaction" and bool(part.get("content")),  # null: the compaction failed
            tool_names=tuple(_tools_named([part])),
        )

    def identity(self, part: Json) -> Any:
        name = signature_of(part) or as_text(part.get("id") or part.get("tool_use_id"))
        return (part.get("type"), name) if name else without_breakpoints(part)

    def marked(self, content: Any, point: Breakpoint) -> list[Json] | None:
        """`with_breakpoint`, for content that may be a string."""
        return self.with_breakpoint(
            [self.text_part(content)] if isinstance(content, str) else as_objects(content), point
        )


PARTS = TypedParts("text")


@dataclass(frozen=True, slots=True)
class TypedTools(ToolShape):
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

    def is_deferred(self, tool: Json) -> bool:
        return bool(tool.get("defer_loading"))

    def deferring(self, tool: Json) -> Json:
        return tool | {"defer_loading": True}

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


class ToolChoice(NamedTuple):
    names: frozenset[str] = frozenset()
    must_call: bool = False


def read_tool_choice(choice: Any) -> ToolChoice:
    if not isinstance(choice, dict):
        return ToolChoice(must_call=choice in ("required", "any"))
    if allowed := _allowed_tools(choice):
        names = frozenset(filter(None, map(name_in, as_objects(allowed.get("tools")))))
        return ToolChoice(names, allowed.get("mode") == "required")
    name = name_in(choice)
    return ToolChoice(frozenset([name] if name else []), bool(choice) and choice.get("type") not in ("auto", "none"))


def _allowed_tools(choice: Json) -> Json:
    return as_object(choice.get("allowed_tools", choice)) if choice.get("type") == "allowed_tools" else {}


@dataclass(slots=True, kw_only=True)
class TypedRequest(WireRequest):
    tools_key: str = "tools"
    choice_key: str = "tool_choice"

    shape: ClassVar[TypedParts] = PARTS
    messages_key: ClassVar[str] = "messages"
    calls_key: ClassVar[str] = "tool_calls"
    no_calls: ClassVar[Any] = "none"  # the tool choice that forbids calls; None where there is none

    def content_key(self, wire: Json) -> str | None:
        """Where a piece keeps its text; None if it cannot hold any."""
        return "content"

    def write_message(self, role: Role, text: str) -> bytes:
        return codec.dumps({"role": role.value, "content": text})

    def edited(self, wire: Json, old: str, new: str, drop_media: bool) -> Json | None:
        if not (key := self.content_key(wire)):
            return None
        if drop_media:
            wire.pop("images", None)  # Ollama keeps them beside the content
        if isinstance(content := wire.get(key), list):
            return wire | {key: self.shape.with_text(content, old, new, drop_media)}
        return wire | {key: new or (MEDIA_GONE if drop_media else "")}

    def media_of(self, wire: Json) -> list[Any]:
        key = self.content_key(wire)
        return self.shape.media_in(as_objects(wire.get(key))) if key else []

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None:
        if point.key == OPENAI_KEY and wire.get("role") == "assistant":
            return None
        if not point.on_part:
            return wire | {point.key: point.value}
        key = self.content_key(wire)
        content = self.shape.marked(wire.get(key), point) if key else None
        return wire | {key: content} if key and content else None

    def forbid_calls(self, fields: Fields) -> None:
        if self.no_calls:
            fields.set(self.choice_key, self.no_calls)

    def write_tools(self, fields: Fields, offers: Sequence[Offer], later: Sequence[Offer] = ()) -> None:
        """`offers` open the prompt. `later` are declared elsewhere."""
        if not offers and not later and self.tools.encoded:
            fields.remove(self.tools_key, self.choice_key, "parallel_tool_calls")
        if (not offers and not later) or self.tools.is_unchanged(offers):
            return
        fields.encoded[self.tools_key] = self.tools.render(offers)
        gone = self.conversation.chosen_tools - {offer.tool.name for offer in (*offers, *later)}
        if gone := gone and gone & {tool.name for tool in self.tools.toolset.tools}:
            choice = fields.get(self.choice_key)
            allowed = _allowed_tools(choice)
            allowed["tools"] = [tool for tool in as_objects(allowed.get("tools")) if name_in(tool) not in gone]
            if allowed["tools"]:
                fields.set(self.choice_key, choice)
            else:
                fields.remove(self.choice_key)

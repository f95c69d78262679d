"""A request as every dialect's reader gives it to us, and the prompt that goes back to its writer.

A dialect flattens its wire format into these messages: the items of one model turn become one assistant message,
and each result becomes a message of its own, wherever the wire keeps it.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from trimtab.conversation.pacing import give_way
from trimtab.conversation.tokens import count_tokens

MESSAGE_FRAME_TOKENS = 4
CALL_FRAME_TOKENS = 6
MEDIA_TOKENS = 800
# Places for a breakpoint that are no entry: after the tools and the system prompt, and after the tools alone.
OPENING, TOOLS = -1, -2


def digest_of(*parts: str | bytes) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode("utf-8", "surrogatepass")
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.digest()[:16]


class Role(StrEnum):
    SYSTEM = "system"  # developer messages too
    USER = "user"
    ASSISTANT = "assistant"
    RESULT = "result"


class Call(NamedTuple):
    name: str
    arguments: str  # JSON text; where the client sent valid JSON, in one spelling whatever the client's was
    id: str = ""


class Image(NamedTuple):
    width: int
    height: int
    detail: str = ""  # as OpenAI's clients ask for it


@dataclass(slots=True)
class Message:
    """Never changed once made: readers cache and share these between requests."""

    role: Role
    text: str = ""  # the text parts, joined by newlines
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # of a result; may be absent or repeated
    failed: bool = False  # a result that the client marked as an error
    reasoning: str = ""  # readable text that the model may be shown and that we never alter
    media: int = 0  # images, audio and files
    opaque: bytes = b""  # a digest of the media and of the parts that we do not understand
    signature: bytes = b""  # a digest of the signatures of its thinking; empty if none is signed
    indispensable: bool = False  # it holds a part that must always be sent back, such as a compaction block
    images: tuple[Image, ...] = ()  # those of its media whose size is known
    media_tokens: int = 0  # of all its media, by the model's rule; 0 charges each a fixed allowance
    fixed_media: bool = False  # its form has no place for text, so no mark can stand for its media
    interleaved: bool = False  # other parts stand between its texts, as pictures do between their captions
    tool_names: tuple[str, ...] = ()  # the tools that its parts add, remove or load
    definition_tokens: int | None = None  # of the tools that it loads: counted in place of `reasoning`
    # The names of the fields that make a call or result not ours to edit, so that it keeps its bytes and its place: a
    # program reads it (`caller`), the call still runs (`status`, `async`), or we do not know the field. A call passes
    # them on to its results.
    foreign: tuple[str, ...] = ()
    supersedes: bool = False  # it holds the provider's summary of all before it, which the model reads instead
    _digest: bytes = field(default=b"", init=False, repr=False, compare=False)
    _tokens: int = field(default=0, init=False, repr=False, compare=False)

    @property
    def digest(self) -> bytes:
        """Of the meaning alone: cache marks, call ids and the shape of the content are left out."""
        if not self._digest:
            give_way()
            calls = [part for call in self.calls for part in (call.name, call.arguments)]
            self._digest = digest_of(self.role, self.text, self.reasoning, self.opaque, bytes(self.failed), *calls)
        return self._digest

    @property
    def tokens(self) -> int:
        if not self._tokens:
            calls = sum(CALL_FRAME_TOKENS + count_tokens(call.name + call.arguments) for call in self.calls)
            unaltered = self.definition_tokens
            if unaltered is None:
                unaltered = count_tokens(self.reasoning) if self.reasoning else 0
            self._tokens = MESSAGE_FRAME_TOKENS + count_tokens(self.text) + calls + unaltered + self.tokens_of_media
        return self._tokens

    @property
    def tokens_of_media(self) -> int:
        return self.media and (self.media_tokens or self.media * MEDIA_TOKENS)

    def counted_as(self, tokens: int) -> int:
        """Its tokens, without counting them if an earlier count is given. The size of media goes by the model."""
        if not self._tokens and not self.media and self.definition_tokens is None:
            self._tokens = tokens
        return self.tokens

    def with_text(self, text: str) -> "Message":
        return replace(self, text=text)


@dataclass(slots=True)
class Tool:
    """Never changed once made."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    fixed: bool = False  # built-in or custom: never pruned and never edited
    _digest: bytes = field(default=b"", init=False, repr=False, compare=False)
    _tokens: int = field(default=0, init=False, repr=False, compare=False)

    def rendered(self) -> str:
        """The tool as most chat templates print it."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return json.dumps({"type": "function", "function": function}, ensure_ascii=False)

    @property
    def digest(self) -> bytes:
        if not self._digest:
            self._digest = digest_of(self.rendered())
        return self._digest

    @property
    def tokens(self) -> int:
        if not self._tokens:
            self._tokens = count_tokens(self.rendered())
        return self._tokens


@dataclass(slots=True)
class ToolSet:
    """A request's tools. Readers cache it whole, so a long list is hashed and counted once."""

    tools: Sequence[Tool] = ()
    _digest: bytes = field(default=b"", init=False, repr=False, compare=False)
    _tokens: int = field(default=0, init=False, repr=False, compare=False)

    @property
    def digest(self) -> bytes:
        if not self._digest:
            self._digest = digest_of(*(tool.rendered() for tool in self.tools))
        return self._digest

    @property
    def tokens(self) -> int:
        if not self._tokens:
            self._tokens = sum(tool.tokens for tool in self.tools)
        return self._tokens


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: Sequence[Message]
    toolset: ToolSet = field(default_factory=ToolSet)
    chosen_tools: frozenset[str] = frozenset()  # the names that `tool_choice` or a part of a message gives
    must_call: bool = False  # `tool_choice` demands some call
    choices: int = 1  # `n`

    @property
    def superseded(self) -> range:
        """The messages that the provider skips for a later summary of its own. They take no room, and cost nothing."""
        messages = self.messages
        end = next((index for index in reversed(range(len(messages))) if messages[index].supersedes), 0)
        return range(next((index for index in range(end) if messages[index].role is not Role.SYSTEM), end), end)

    @property
    def tokens(self) -> int:
        return self.toolset.tokens + sum(message.tokens for message in self.messages)


class Entry(NamedTuple):
    """One message of the prompt that we send."""

    message: Message  # when it is edited, only `text` differs from the source's
    source: int | None = None  # its index in the conversation; None for a message of ours
    edited: bool = False
    wire: bytes = b""  # a hidden assistant turn, as its dialect wrote it down
    drop_media: bool = False  # its images and other media are left out
    drop_thinking: bool = False  # its signed thinking is left out
    media_from: tuple[int, ...] = ()  # on a result of ours: the client's messages whose media it shows again


class Offer(NamedTuple):
    """One tool of the prompt that we send."""

    tool: Tool  # when it is edited, only `description` and `parameters` differ from the source's
    source: int | None = None  # its index in the tool set; None for a tool of ours
    edited: bool = False
    after: int | None = None  # it joins the prompt after this entry, which leaves all before it as it was sent


@dataclass(frozen=True, slots=True)
class Prompt:
    entries: Sequence[Entry]
    offers: Sequence[Offer]
    # The entries whose ends should be cached, or `OPENING` or `TOOLS`, each with its lifetime in seconds. The most
    # valuable come first.
    breakpoints: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def unchanged(cls, conversation: Conversation) -> "Prompt":
        return cls(
            [Entry(message, index) for index, message in enumerate(conversation.messages)],
            [Offer(tool, index) for index, tool in enumerate(conversation.toolset.tools)],
        )

    @property
    def tokens(self) -> int:
        return sum(offer.tool.tokens for offer in self.offers) + sum(entry.message.tokens for entry in self.entries)

    def differs_from(self, conversation: Conversation) -> bool:
        return (
            len(self.entries) != len(conversation.messages)
            or len(self.offers) != len(conversation.toolset.tools)
            or any(e.edited or e.drop_media or e.drop_thinking or e.source != at for at, e in enumerate(self.entries))
            or any(offer.edited or offer.source != index for index, offer in enumerate(self.offers))
        )

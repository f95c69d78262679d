"""Rebuilds the requests behind an agent's log, in the wire form that the agent would have sent them in.

Readers write a transcript in the content blocks of Anthropic's Messages, which can say all that the logs do. A block
of the type `system` is the text of a system message in mid-conversation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from trimtab.conversation.model import Call, Message, Role
from trimtab.dialects import codec
from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.documents import Place
from trimtab.traces.logged import Logged, Turn
from trimtab.traces.stand_ins import STAND_IN_TOOL, with_stand_ins

MESSAGES_ROUTE, CHAT_ROUTE = "/v1/messages", "/v1/chat/completions"
# An image counts a fixed allowance, so its bytes would only slow the replay.
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@dataclass(slots=True)
class Reply:
    model: str
    at: float | None = None
    usage: Usage | None = None
    id: str = ""
    blocks: list[Json] = field(default_factory=list)  # none if the agent did not send it back
    is_request: bool = True  # False for history that was copied from elsewhere


@dataclass(slots=True)
class Transcript:
    place: Place
    name: str = ""
    system: str = ""
    tools: Sequence[Json] = ()  # each with `name`, `description` and `parameters`
    entries: list[Json | Reply] = field(default_factory=list)  # replies, and the blocks of the user's side

    def branch(self, place: Place, kept: Sequence[Json | Reply] = ()) -> "Transcript":
        """The conversation as it goes on from a history of `kept`, after a rewind or a compaction."""
        history = [replace(entry, is_request=False) if isinstance(entry, Reply) else entry for entry in kept]
        return replace(self, place=place, entries=history)

    def as_session(self) -> Iterator[Logged]:
        """One record for each stretch of requests in one dialect."""
        for number, (is_claude, replies) in enumerate(groupby(self._requests(), _is_claude)):
            yield with_stand_ins(self._logged(is_claude, list(replies)))._replace(is_session=True, continues=number > 0)

    def as_request(self) -> Logged:
        """For a log that has an entry for each request. The last entry here is the reply to it."""
        [reply] = self._requests()
        asked = replace(self, entries=[*self.entries[:-1], unsent := replace(reply, blocks=[])])
        if self.tools or not any(isinstance(entry, Reply) and _calls(entry.blocks) for entry in self.entries):
            logged = asked._logged(_is_claude(reply), [unsent])
        else:
            logged = replace(asked, tools=[STAND_IN_TOOL])._logged(_is_claude(reply), [unsent])
            logged = logged._replace(lacks=["tool definitions: left out"])
        return logged._replace(turns=[logged.turns[0]._replace(reply=_message_of(reply))])

    def _requests(self) -> list[Reply]:
        return [entry for entry in self.entries if isinstance(entry, Reply) and entry.is_request]

    def _logged(self, is_claude: bool, replies: Sequence[Reply]) -> Logged:
        items: list[Json] = [{"role": "system", "content": self.system}] if self.system and not is_claude else []
        turns: list[Turn] = []
        for is_reply, entries in groupby(self.entries, lambda entry: isinstance(entry, Reply)):
            if not is_reply:
                blocks = [entry for entry in entries if isinstance(entry, dict)]
                items += _anthropic_input(blocks) if is_claude else _chat_input(blocks)
                continue
            for reply in (entry for entry in entries if isinstance(entry, Reply)):
                if len(turns) < len(replies) and reply is replies[len(turns)]:
                    turns.append(Turn(len(items), reply.model, reply.at, reply.usage, _message_of(reply), reply.id))
                items += _anthropic_reply(reply.blocks) if is_claude else _chat_reply(reply.blocks)
            if len(turns) == len(replies):
                break
        body: Json = {"model": replies[-1].model, "messages": items}
        turns = [turn for turn in turns if turn.items] or turns[:1]
        if not is_claude:
            tools = [{"type": "function", "function": tool} for tool in self.tools]
            return Logged(self.place, body | ({"tools": tools} if tools else {}), CHAT_ROUTE, self.name, turns)
        body |= {"system": self.system} if self.system else {}
        body |= {"tools": [_anthropic_tool(tool) for tool in self.tools]} if self.tools else {}
        return Logged(self.place, body, MESSAGES_ROUTE, self.name, turns, cache_control=_cache_control(replies))


def text_block(text: Any) -> list[Json]:
    """No block for no text, which a provider would refuse."""
    return [{"type": "text", "text": text}] if as_text(text) else []


def content_blocks(content: Any) -> list[Json]:
    """Of a string, or of a list of text and image parts."""
    blocks = text_block(content)
    for part in as_objects(content):
        blocks += [IMAGE] if part.get("type") == "image" else text_block(part.get("text"))
    return blocks


def thinking_block(text: Any, signature: Any) -> list[Json]:
    """Thinking that no provider signed is not sent back."""
    return [{"type": "thinking", "thinking": as_text(text), "signature": signature}] if as_text(signature) else []


def call_block(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"type": "tool_use", "id": as_text(call_id), "name": as_text(name), "input": as_object(arguments)}


def result_block(call_id: Any, content: Any, failed: bool = False) -> Json:
    block = {"type": "tool_result", "tool_use_id": as_text(call_id), "content": content_blocks(content)}
    return block | {"is_error": True} if failed else block


def tools_of(definitions: Any) -> list[Json]:
    """From OpenAI's function tools, nested or flat."""
    functions = (as_object(tool.get("function")) or tool for tool in as_objects(definitions))
    return [
        {
            "name": function["name"],
            "description": as_text(function.get("description")),
            "parameters": as_object(function.get("parameters") or function.get("input_schema")),
        }
        for function in functions
        if as_text(function.get("name"))
    ]


def _is_claude(reply: Reply) -> bool:
    return "claude" in reply.model.lower()


def _cache_control(replies: Sequence[Reply]) -> Json | None:
    """Agents ask for the cache, unless their recorded usage shows that they did not."""
    usages = [reply.usage for reply in replies if reply.usage]
    if usages and all(usage.cache_read == 0 and not usage.cache_write for usage in usages):
        return None
    return {"type": "ephemeral"} | ({"ttl": "1h"} if any(usage.long_cache_write for usage in usages) else {})


def _calls(blocks: Sequence[Json]) -> list[Call]:
    uses = (block for block in blocks if block.get("type") == "tool_use")
    return [
        Call(as_text(use.get("name")), codec.canonical_arguments(use.get("input")), as_text(use.get("id")))
        for use in uses
    ]


def _text(blocks: Sequence[Json]) -> str:
    return "\n".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text")


def _message_of(reply: Reply) -> Message | None:
    return Message(Role.ASSISTANT, _text(reply.blocks), tuple(_calls(reply.blocks))) if reply.blocks else None


def _anthropic_tool(tool: Json) -> Json:
    return {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}


def _anthropic_input(blocks: Sequence[Json]) -> list[Json]:
    notices = [block | {"type": "text"} for block in blocks if block.get("type") == "system" and "text" in block]
    said = [block for block in blocks if block.get("type") != "system"]
    said.sort(key=lambda block: block.get("type") != "tool_result")
    return [{"role": role, "content": content} for role, content in (("user", said), ("system", notices)) if content]


def _anthropic_reply(blocks: Sequence[Json]) -> list[Json]:
    return [{"role": "assistant", "content": blocks}] if blocks else []


def _chat_input(blocks: Sequence[Json]) -> list[Json]:
    results, parts = [], list[Json]()
    for block in blocks:
        inner = [block]
        if block.get("type") == "tool_result":
            inner = content_blocks(block.get("content"))
            results.append({"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": _text(inner)})
        elif block.get("type") == "text":
            parts.append(block)
        # A tool message holds only text, so its images follow in the user's.
        images = (part for part in inner if part.get("type") == "image")
        parts += [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}} for _ in images]
    return [*results, {"role": "user", "content": parts}] if parts else results


def _chat_reply(blocks: Sequence[Json]) -> list[Json]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in _calls(blocks)
    ]
    message: Json = {"role": "assistant", "content": _text(blocks)}
    return [message | {"tool_calls": calls}] if calls else [message] if message["content"] else []

"""What a conversation has done with its tools, for the advice of `trimtab why`. It keeps names, and no text."""

from collections import Counter
from collections.abc import Iterable

from trimtab.conversation.model import Conversation, Role, Tool
from trimtab.recognise.tool_servers import server_of
from trimtab.telemetry.record import ToolUse

NAMED, MOST_USED_SERVERS, MAX_NAME_CHARS = 2, 16, 64


def tool_use_of(conversation: Conversation, offered: Iterable[Tool]) -> ToolUse | None:
    """`offered`: the client's tools that go upstream. None until a tool could have been called."""
    results, called, said, waiting = Counter[str](), set[str](), 0, list[tuple[str, str]]()
    has_begun = False
    for message in conversation.messages:
        if message.role is Role.ASSISTANT:
            has_begun, waiting = True, [(call.id, call.name) for call in message.calls]
            called.update(name for _, name in waiting)
        elif message.role is Role.RESULT and waiting:
            at = next((at for at, (call_id, _) in enumerate(waiting) if call_id == message.call_id), 0)
            results[waiting.pop(at)[1]] += message.tokens
        said += message.tokens * (message.role is not Role.SYSTEM)
    tools = list(offered)
    if not has_begun or not (tools or results):
        return None
    used = set(map(server_of, called)) - {""}
    idle = [tool for tool in tools if tool.name not in called and not tool.fixed]
    idle_servers, whole = Counter[str](), sum(tool.tokens for tool in tools)
    for tool in idle:
        if (server := server_of(tool.name)) and server not in used:
            idle_servers[server] += tool.tokens
    return ToolUse(
        _percentages(results, said),
        len(idle),
        round(100 * sum(tool.tokens for tool in idle) / max(whole, 1)),
        _percentages(idle_servers, whole),
        [server[:MAX_NAME_CHARS] for server in sorted(used)[:MOST_USED_SERVERS]],
    )


def _percentages(tokens: Counter[str], whole: int) -> dict[str, int]:
    return {name[:MAX_NAME_CHARS]: round(100 * count / whole) for name, count in tokens.most_common(NAMED)}

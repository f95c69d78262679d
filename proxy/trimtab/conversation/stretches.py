"""The calls that a model made for one user request."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.conversation.episodes import TraceStep
from trimtab.conversation.model import Call, Message, Role
from trimtab.conversation.steps import take_call
from trimtab.recognise.envelopes import unwrapped
from trimtab.recognise.failures import looks_failed


class Stretch(NamedTuple):
    request: str
    calls: list[tuple[Call | None, Message]]
    last_result: int

    def trace(self) -> list[TraceStep]:
        return [trace_step(call, result.text, result.failed) for call, result in self.calls]


def trace_step(call: Call | None, output: str, failed: bool) -> TraceStep:
    name, arguments = (call.name, call.arguments) if call and call.name else ("action", "")
    ending, printed = unwrapped(output)
    shown = f"{ending}: {printed}" if ending else printed
    return TraceStep(name, arguments, shown, not (failed or ending == "failed" or looks_failed(output)))


def stretch_before(messages: Sequence[Message], end: int) -> Stretch:
    """From the last user message before `end`."""
    start = next((index for index in reversed(range(end)) if messages[index].role is Role.USER), -1)
    calls, unanswered, last_result = [], list[Call](), 0
    for index in range(start + 1, end):
        message = messages[index]
        if message.role is Role.ASSISTANT:
            unanswered = list(message.calls)
        elif message.role is Role.RESULT:
            calls.append((take_call(unanswered, message.call_id), message))
            last_result = index
    return Stretch(messages[start].text if start >= 0 else "", calls, last_result)

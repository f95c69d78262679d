"""Reads the trace that a client asks us to compress."""

from collections.abc import Mapping
from typing import Any

from trimtab.conversation.episodes import TraceStep
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError
from trimtab.recognise.failures import looks_failed


def parse_trace(body: Mapping[str, Any]) -> list[TraceStep]:
    trace = body.get("trace")
    if not isinstance(trace, list) or not trace:
        raise _invalid('`trace` must be a list of calls, such as [{"tool": "search", "output": "3 hits"}].')
    return [_step(call, f"trace[{place}]") for place, call in enumerate(trace)]


def _step(call: object, place: str) -> TraceStep:
    if not isinstance(call, dict) or not isinstance(call.get("tool"), str) or not call["tool"].strip():
        raise _invalid(f"{place} needs `tool`, the tool's name.")
    duration, success, output = call.get("duration_ms"), call.get("success"), _text(call.get("output"))
    if duration is not None and (type(duration) not in (int, float) or not 0 <= duration < 1e15):
        raise _invalid(f"{place}.duration_ms must be a number of milliseconds, zero or more.")
    if success is not None and not isinstance(success, bool):
        raise _invalid(f"{place}.success must be true or false.")
    success = not looks_failed(output) if success is None else success
    return TraceStep(call["tool"], _text(call.get("input")), output, success, duration)


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else codec.dumps(value).decode()


def _invalid(message: str) -> ProxyError:
    return ProxyError(400, "invalid_trace", message)

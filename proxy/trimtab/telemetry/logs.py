"""What the log says: one line an event, with no prompt in it and no line that a client can forge."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from trimtab.telemetry.failures import error_line
from trimtab.telemetry.record import FAILED, RequestRecord
from trimtab.telemetry.stderr import StderrHandler

MAX_CLIENT_CHARS = 100
MAX_MESSAGE_CHARS = 4000

# The fields of a record that a JSON line holds. The others may name a person, a project or a tool.
_LOGGED = (
    "id", "conversation", "traceparent", "dialect", "team", "model", "status", "outcome", "error", "shadow", "window",
    "tokens_received", "tokens_sent", "tokens_extra", "removed", "direct_usd", "sent_usd", "direct_cost", "sent_cost",
    "causes", "overflow", "breaks", "not_cut", "dropped_thinking", "retries", "own_calls", "repeats", "failed_stages",
    "overhead_seconds", "first_byte_seconds", "total_seconds",
)  # fmt: skip
# The log's released names, where they are not the record's.
_LOGGED_AS = {
    "dialect": "route", "tokens_received": "received", "tokens_sent": "sent", "tokens_extra": "extra",
    "direct_usd": "usd_direct", "sent_usd": "usd_sent", "direct_cost": "cost_direct", "sent_cost": "cost_sent",
}  # fmt: skip

logger = logging.getLogger("trimtab")


def configure_logging(json_lines: bool, level: str) -> None:
    """Call it in each worker, and give uvicorn `log_config=None`."""
    handler = StderrHandler()
    handler.setFormatter(_JsonFormatter() if json_lines else _TextFormatter())
    for name in ("trimtab", "uvicorn", "asyncio", "aiohttp", "opentelemetry"):
        target = logging.getLogger(name)
        for old in target.handlers:
            if isinstance(old, StderrHandler):
                old.close()
        target.handlers = [handler]
        target.propagate = False
        target.setLevel(level.upper())
        if name != "trimtab":  # the libraries' routine lines are noise, and their debug lines hold URLs and headers
            target.setLevel(max(target.level, logging.WARNING))


def log_request(record: RequestRecord) -> None:
    troubled = record.outcome in FAILED or record.failed_stages or record.retries
    level = logging.WARNING if troubled else logging.INFO
    if logger.isEnabledFor(level):
        # `logger.log` would walk the stack to find its caller.
        line = logger.makeRecord(logger.name, level, "", 0, _request_line(record), (), None, extra={"request": record})
        logger.handle(line)


def log_other(
    status: int, method: str, route: str, team: str, error: str, seconds: float, request_id: str = ""
) -> None:
    """A request that is no prompt, or that was turned away before its team was known."""
    level = logging.WARNING if error and status != 426 else logging.INFO  # Codex offers a WebSocket at each start
    if logger.isEnabledFor(level):
        labels = (("team", team), ("route", route), ("id", request_id))
        named = "".join(f" {name}={_quoted(text)}" for name, text in labels if text)
        line = f"{status or '-'} {method}{named} total={seconds:.2f}s{_told(error)}"
        fields = {"event": "other_request", "status": status, "method": method, "route": _bounded(route)}
        fields |= {"team": _bounded(team) or None, "error": error or None, "total_seconds": round(seconds, 6)}
        fields |= {"id": request_id} if request_id else {}
        logger.log(level, "%s", line, extra={"fields": fields})


def _request_line(record: RequestRecord) -> str:
    parts = [
        f"{record.status or '-'} {record.outcome} {record.dialect}",
        f"team={_quoted(record.team)} model={_quoted(record.model)}",
    ]
    if record.tokens_received:
        if record.outcome == "refused" or record.overflow == "refuse":
            parts.append(f"tokens={record.tokens_received}")
        else:
            name = "shadow_tokens" if record.shadow else "tokens"
            sent = f"{record.tokens_sent}+{record.tokens_extra}" if record.tokens_extra else str(record.tokens_sent)
            change = (record.tokens_sent + record.tokens_extra) / record.tokens_received - 1
            parts.append(f"{name}={record.tokens_received}->{sent} ({change:+.0%})")
    details = {
        "window": record.window,
        "removed": ",".join(f"{policy}:{tokens}" for policy, tokens in record.removed.items() if tokens),
        "overflow": record.overflow,
        "breaks": ",".join(record.breaks),
        "dropped_thinking": record.dropped_thinking,
        "retries": ",".join(record.retries),
        "own_calls": ",".join(record.own_calls),
        "repeats": record.repeats,
        "failed": ",".join(record.failed_stages),
    }
    parts += [f"{name}={value}" for name, value in details.items() if value]
    if record.direct_usd is not None and record.sent_usd is not None and record.status < 400:
        parts.append(f"{'shadow_usd' if record.shadow else 'usd'}={record.direct_usd:.4f}->{record.sent_usd:.4f}")
    parts.append(f"overhead={record.overhead_seconds * 1000:.1f}ms")
    if record.first_byte_seconds is not None:
        parts.append(f"first_byte={record.first_byte_seconds:.2f}s")
    parts.append(f"total={record.total_seconds:.2f}s")
    ids = {"id": record.id, "conversation": record.conversation, "traceparent": record.traceparent}
    parts += [f"{name}={_quoted(text)}" for name, text in ids.items() if text]
    return " ".join(parts) + _told(record.error)


def _told(error: str) -> str:
    return f" error={json.dumps(error)}" if error else ""


def _request_fields(record: RequestRecord) -> dict[str, Any]:
    fields = {_LOGGED_AS.get(name, name): _logged(getattr(record, name)) for name in _LOGGED}
    return {"event": "request"} | fields | {"team": _bounded(record.team), "model": _bounded(record.model)}


def _logged(value: Any) -> Any:
    if isinstance(value, str):
        return _bounded(value, MAX_MESSAGE_CHARS) or None
    if isinstance(value, dict):
        return {name: _logged(part) for name, part in value.items()}
    return round(value, 8) if isinstance(value, float) else value


def _bounded(text: str, limit: int = MAX_CLIENT_CHARS) -> str:
    # Strict JSON readers refuse a lone surrogate, even an escaped one.
    return text[:limit].encode(errors="replace").decode() + ("..." if len(text) > limit else "")


def _quoted(text: str) -> str:
    text = _bounded(text)
    plain = text and text.isprintable() and not any(mark in text for mark in ' "=\\')
    return text if plain else json.dumps(text)


def _message(record: logging.LogRecord) -> str:
    message = record.getMessage().strip()
    if record.name == "asyncio":
        message = message.partition("\n")[0].partition("(")[0]  # the rest shows a task's result or a call's arguments
    if record.exc_info and record.exc_info[1] is not None:
        message += f": {error_line(record.exc_info[1])}"
    return _bounded(message, MAX_MESSAGE_CHARS)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = _message(record)
        if not message.isprintable():
            message = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
        return f"{_time(record)} {record.levelname} {message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        fields = _request_fields(record.request) if hasattr(record, "request") else getattr(record, "fields", {})
        return json.dumps({**head, "message": _message(record), **fields})

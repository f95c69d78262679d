"""Finds the requests and the lone messages in a JSON value, whatever a logger has wrapped them in."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from trimtab.dialects.codec import Json, as_objects

MAX_WRAPPERS = 4

# Where several keys of a record hold requests, the first of these wins.
_REQUEST_KEYS = ("request", "request_body", "body", "payload", "kwargs", "inputs", "input", "history")
_REPLY_WORDS = ("response", "output", "completion", "choices", "result")
_CONVERSATION_KEYS = ("conversation_id", "session_id", "sessionId", "thread_id", "run_id")
_NAME_KEYS = (*_CONVERSATION_KEYS, "id", "custom_id", "name")
_ROUTE_KEYS = ("path", "url", "endpoint", "route")
_ITEM_TYPES = ("reasoning", "item_reference")


class Candidate(NamedTuple):
    value: Json
    is_message: bool
    name: str = ""
    route: str = ""
    rivals: tuple[str, ...] = ()  # the record's other keys that hold requests


def find_requests(value: Any, depth: int = 0) -> list[Candidate]:
    if depth > MAX_WRAPPERS:
        return []
    value = unquoted(value)
    if is_message_list(value):
        return [Candidate(request_of(value), is_message=False)]
    if isinstance(value, list):
        return [found for item in value for found in find_requests(item, depth + 1)]
    if not isinstance(value, dict):
        return []
    name, route = _first_of(value, _NAME_KEYS), _first_of(value, _ROUTE_KEYS)
    if _is_message(value):
        return [Candidate(value, is_message=True, name=_first_of(value, _CONVERSATION_KEYS))]
    return [
        found._replace(
            name=found.name or (_first_of(value, _CONVERSATION_KEYS) if found.is_message else name),
            route=found.route or route,
        )
        for found in _within(value, depth)
    ]


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(_is_message, value))


def request_of(messages: list[Any]) -> Json:
    return {_list_key(messages): messages}


def _within(record: Json, depth: int) -> list[Candidate]:
    messages = unquoted(record.get("messages"))
    if isinstance(messages, list):
        return [_request(_relisted(record | {"messages": messages}, "messages"))]
    if is_message_list(record.get("input")):
        # Tracing tools keep chat messages under this key too.
        is_chat = any(item.get("role") == "tool" or item.get("tool_calls") for item in as_objects(record["input"]))
        return [_request(_relisted(record, "input") if is_chat else record)]
    holders = {key: found for key in _likely_first(record) if (found := find_requests(record[key], depth + 1))}
    if holders:
        key, *rivals = holders
        if is_message_list(unquoted(record[key])):
            beside = {name: record[name] for name in ("model", "system", "tools") if name in record}
            holders[key] = [_request(beside | found.value) for found in holders[key]]
        return [found._replace(rivals=(*found.rivals, *rivals)) for found in holders[key]]
    flat = any(isinstance(record.get(key), str) for key in ("prompt", "input"))
    return [_request(record)] if flat or "messages" in record or "previous_response_id" in record else []


def _relisted(record: Json, key: str) -> Json:
    """The record with its list under the key that the list's own dialect uses."""
    return {name: value for name, value in record.items() if name != key} | request_of(record[key])


def _request(body: Json) -> Candidate:
    return Candidate(body | {"tools": unquoted(body["tools"]) or None} if "tools" in body else body, is_message=False)


def _likely_first(record: Json) -> Iterator[str]:
    yield from (key for key in _REQUEST_KEYS if key in record)
    for key in record:
        if key not in _REQUEST_KEYS and key != "tools" and not any(word in key.lower() for word in _REPLY_WORDS):
            yield key


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict) or "messages" in value:
        return False
    if isinstance(value.get("role"), str):
        return any(key in value for key in ("content", "tool_calls", "function_call"))
    kind = value.get("type")
    return isinstance(kind, str) and (kind in _ITEM_TYPES or ("call_id" in value and "_call" in kind))


def _list_key(messages: list[Any]) -> str:
    """Responses' items have no role, or parts of their own kinds."""
    for message in as_objects(messages):
        kinds = [part.get("type") for part in as_objects(message.get("content"))]
        if ("role" not in message and _is_message(message)) or "input_text" in kinds or "output_text" in kinds:
            return "input"
    return "messages"


def unquoted(value: Any) -> Any:
    """Logs and data sets often keep JSON inside a string."""
    if isinstance(value, str) and value[:16].lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _first_of(record: Json, keys: tuple[str, ...]) -> str:
    return next((str(record[key]) for key in keys if isinstance(record.get(key), str | int) and record[key] != ""), "")

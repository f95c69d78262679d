"""LiteLLM's standard logging payloads, and the rows of its spend logs. Each is one request."""

from collections.abc import Iterator

from trimtab.conversation.model import Call, Message, Role
from trimtab.dialects import codec
from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.logged import Entries, Format, Logged, Skip, Turn, seconds_of, usage_of
from trimtab.traces.shapes import is_message_list, request_of, unquoted

_ROUTES = {"completion": "/v1/chat/completions", "anthropic_messages": "/v1/messages", "responses": "/v1/responses"}
_PROMPT_KEYS = ("system", "instructions", "tools", "tool_choice", "max_tokens", "cache_control", "previous_response_id")
_NO_PROMPT = "a request logged without its prompt (see LiteLLM's store_prompts_in_spend_logs and message redaction)"
_TRUNCATED = "the middle of long texts, which LiteLLM cut when it stored them: left out"


def _recognises(entry: Json) -> bool:
    return "call_type" in entry and "startTime" in entry


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    for entry, place in entries:
        call_type, body = as_text(entry.get("call_type")), _body_of(entry)
        route = _ROUTES.get(call_type) or _ROUTES.get(call_type.removeprefix("a"))
        written = codec.dumps(body)
        if entry.get("status") == "failure" or entry.get("cache_hit") in (True, "True"):
            skip("a request that failed, or that LiteLLM answered from its own cache", place)
        elif not route:
            skip("a call that runs no chat", place)
        elif not body or b'"redacted-by-litellm"' in written:
            skip(_NO_PROMPT, place)
        else:
            model, response = as_text(entry.get("model")), as_object(unquoted(entry.get("response")))
            items = len(body.get("messages") or body["input"])
            turn = Turn(
                items, model, seconds_of(entry.get("startTime")), _usage_of(entry, response), _reply_of(response)
            )
            lacks = [_TRUNCATED] if b"litellm_truncated" in written else []
            name = as_text(entry.get("session_id") or entry.get("trace_id"))
            # LiteLLM may log the input of a Responses call as chat messages.
            route = "" if route.endswith("responses") and "input" not in body else route
            yield Logged(place, body | {"model": model}, route, name, [turn], lacks=lacks)


def _body_of(entry: Json) -> Json:
    """A spend log keeps the request whole. A payload has the messages, and the tools among the model's parameters."""
    request = as_object(unquoted(entry.get("proxy_server_request")))
    request = as_object(request.get("body")) or request
    fields = as_object(unquoted(entry.get("model_parameters"))) | request
    for messages in (request.get("messages"), request.get("input"), unquoted(entry.get("messages"))):
        listed = [{"role": "user", "content": messages}] if as_text(messages) else messages
        if is_message_list(listed):
            return {key: fields[key] for key in _PROMPT_KEYS if fields.get(key)} | request_of(as_objects(listed))
    return {}


def _usage_of(entry: Json, response: Json) -> Usage | None:
    usage = as_object(as_object(unquoted(entry.get("metadata"))).get("usage_object") or response.get("usage"))
    details = as_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    return usage_of(
        entry.get("prompt_tokens"),
        entry.get("completion_tokens"),
        details.get("cached_tokens", usage.get("cache_read_input_tokens")),
        usage.get("cache_creation_input_tokens", details.get("cache_creation_tokens")),
        as_object(details.get("cache_creation_token_details")).get("ephemeral_1h_input_tokens"),
    )


def _reply_of(response: Json) -> Message | None:
    for choice in as_objects(response.get("choices"))[:1]:
        message = as_object(choice.get("message"))
        functions = [as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))]
        calls = (Call(as_text(each.get("name")), as_text(each.get("arguments"))) for each in functions)
        return Message(Role.ASSISTANT, as_text(message.get("content")), tuple(calls))
    return None


FORMAT = Format("LiteLLM", _recognises, _read)

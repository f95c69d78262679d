"""One side call to the model, with a clean window, in the protocol that the client speaks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.upstream.calls import call
from trimtab.upstream.client import Headers, Upstream, UpstreamError
from trimtab.upstream.servers.ollama import side_call_fields

MIN_OUTPUT_TOKENS = 16  # the Responses API refuses fewer
# These describe the client's own request, and would be wrong on ours.
_NOT_OURS = (b"content-", b"accept", b"idempotency-key", b"x-trimtab-")


class Completion(NamedTuple):
    text: str
    usage: Usage


async def complete(
    upstream: Upstream,
    dialect_name: str,
    model: str,
    instruction: str,
    text: str,
    max_tokens: int,
    runner_fields: Mapping[str, Any],
    headers: Headers,
    seconds: float,
) -> Completion:
    """`headers` are the client's, for its key. Raises `UpstreamError`, also for a reply with no text."""
    headers = [(name, value) for name, value in headers if not name.lower().startswith(_NOT_OURS)]
    user = {"role": "user", "content": text}
    messages = [{"role": "system", "content": instruction}, user]
    payload: Json
    match dialect_name:
        case "openai":
            target, read = "/v1/chat/completions", _read_chat_completion
            payload = {"messages": messages, "max_tokens": max_tokens}
        case "responses":
            target, read = "/v1/responses", _read_response
            limit = max(max_tokens, MIN_OUTPUT_TOKENS)
            payload = {"instructions": instruction, "input": [user], "max_output_tokens": limit, "store": False}
        case "messages":
            target, read = "/v1/messages", _read_message
            payload = {"system": instruction, "messages": [user], "max_tokens": max_tokens}
            if not any(name.lower() == b"anthropic-version" for name, _ in headers):
                headers.append((b"anthropic-version", b"2023-06-01"))
        case _:
            target, read = "/api/chat", _read_native
            # The client's stop words would cut our answer short, and thinking would use up its few tokens.
            payload = side_call_fields(runner_fields, num_predict=max_tokens)
            payload["options"].pop("stop", None)
            payload |= {"messages": messages, "truncate": False, "think": False}
    payload |= {"model": model, "stream": False}
    status, data = await call(upstream, target, headers, payload, seconds)
    if dialect_name == "openai" and status in (400, 422) and "max_completion_tokens" in str(data):
        payload["max_completion_tokens"] = payload.pop("max_tokens")
        status, data = await call(upstream, target, headers, payload, seconds)
    # An error's body may quote the prompt or the key, so only its status is told.
    if status != 200:
        raise UpstreamError(f"the upstream at {upstream.address} answered a side call with status {status}")
    completion = read(data)
    if not completion.text.strip():
        raise UpstreamError(f"the upstream at {upstream.address} answered a side call with no text")
    return completion


def _read_chat_completion(data: Json) -> Completion:
    choice = next(iter(as_objects(data.get("choices"))), {})
    content = as_object(choice.get("message")).get("content")
    return Completion(as_text(content) or _text_of(content, "text"), _openai_usage(data, "prompt", "completion"))


def _read_response(data: Json) -> Completion:
    text = "".join(_text_of(item.get("content"), "output_text") for item in as_objects(data.get("output")))
    return Completion(text, _openai_usage(data, "input", "output"))


def _read_message(data: Json) -> Completion:
    usage = as_object(data.get("usage"))
    fresh, read, written, output = (
        as_count(usage.get(f"{name}_tokens"))
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    prompt = None if fresh is None else fresh + (read or 0) + (written or 0)
    return Completion(_text_of(data.get("content"), "text"), Usage(prompt, output, read, written))


def _read_native(data: Json) -> Completion:
    counts = (as_count(data.get(name)) for name in ("prompt_eval_count", "eval_count", "prompt_eval_cached_count"))
    return Completion(
        as_text(as_object(data.get("message")).get("content")), Usage(next(counts), next(counts), next(counts))
    )


def _text_of(parts: object, kind: str) -> str:
    return "".join(as_text(part.get("text")) for part in as_objects(parts) if part.get("type") == kind)


def _openai_usage(data: Json, prompt: str, completion: str) -> Usage:
    usage = as_object(data.get("usage"))
    details = as_object(usage.get(f"{prompt}_tokens_details"))
    return Usage(
        as_count(usage.get(f"{prompt}_tokens")),
        as_count(usage.get(f"{completion}_tokens")),
        as_count(details.get("cached_tokens")),
        as_count(details.get("cache_write_tokens")),
    )

"""Reads what a reply says of its own cost, for the proxy and for the readers of logs alike.

Each reader takes the object that holds `usage`, since the model and the tier may stand beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text

# The entries of `usage.iterations` that the counts beside them leave out.
_UNCOUNTED_PASSES = ("compaction", "advisor_message")


@dataclass(frozen=True, slots=True)
class UsageShape:
    """A format's reader, and the keys by which its counts are restated for the client."""

    read: Callable[[Json], Usage]
    key: str  # of the object that holds the counts; empty if they stand in the event itself
    prompt: str
    output: str
    total: str = ""
    apart: tuple[str, ...] = ()  # the cache's counts, where `prompt` leaves them out


def messages_usage(message: Json) -> Usage:
    """Anthropic's `input_tokens` leaves out what the cache read or wrote."""
    usage = as_object(message.get("usage"))
    passes, server_tools = as_objects(usage.get("iterations")), as_object(usage.get("server_tool_use"))
    return replace(
        _messages_counts(usage, message.get("model")),
        summed=any(server_tools.values()) or len(passes) > 1,
        tier=as_text(usage.get("service_tier")),
        speed=as_text(usage.get("speed")),
        region=as_text(usage.get("inference_geo")),
        searches=as_count(server_tools.get("web_search_requests")) or 0,
        passes=tuple(_messages_counts(one, one.get("model")) for one in passes if one.get("type") in _UNCOUNTED_PASSES),
    )


def chat_usage(reply: Json) -> Usage:
    """With the spellings of DeepSeek, LiteLLM and OpenRouter."""
    usage = as_object(reply.get("usage"))
    details = as_object(usage.get("prompt_tokens_details"))
    hour = as_count(as_object(details.get("cache_creation_token_details")).get("ephemeral_1h_input_tokens"))
    return Usage(
        as_count(usage.get("prompt_tokens")),
        as_count(usage.get("completion_tokens")),
        as_count(details.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))),
        as_count(details.get("cache_write_tokens", usage.get("cache_creation_input_tokens"))),
        _twelve_hour_tokens(details) if hour is None else hour,
        any(as_object(usage.get("server_tool_use")).values()),
        model=as_text(reply.get("model")),
        tier=as_text(reply.get("service_tier")),
        cost=_cost(usage),
    )


def responses_usage(response: Json) -> Usage:
    usage = as_object(response.get("usage"))
    details = as_object(usage.get("input_tokens_details"))
    return Usage(
        as_count(usage.get("input_tokens")),
        as_count(usage.get("output_tokens")),
        as_count(details.get("cached_tokens")),
        as_count(details.get("cache_write_tokens")),
        _twelve_hour_tokens(details),
        model=as_text(response.get("model")),
        tier=as_text(response.get("service_tier")),
        cost=_cost(usage),
    )


def ollama_usage(reply: Json) -> Usage:
    return Usage(
        as_count(reply.get("prompt_eval_count")),
        as_count(reply.get("eval_count")),
        as_count(reply.get("prompt_eval_cached_count")),
    )


def gemini_usage(response: Json) -> Usage:
    """Thinking, and what the server's own tools gave the model, are counted apart and billed."""
    usage = as_object(response.get("usageMetadata"))
    prompt, from_tools = as_count(usage.get("promptTokenCount")), as_count(usage.get("toolUsePromptTokenCount")) or 0
    output = [as_count(usage.get(key)) for key in ("candidatesTokenCount", "thoughtsTokenCount")]
    tier = as_text(usage.get("serviceTier") or usage.get("trafficType")).lower()
    return Usage(
        None if prompt is None else prompt + from_tools,
        None if prompt is None and not any(output) else sum(filter(None, output)),
        # Gemini leaves out a count that is zero.
        None if prompt is None else as_count(usage.get("cachedContentTokenCount")) or 0,
        summed=bool(from_tools),
        model=as_text(response.get("modelVersion")),
        tier=next((name for name in ("flex", "priority") if name in tier), ""),
    )


def converse_usage(reply: Json) -> Usage:
    """`inputTokens` leaves out what the cache read or wrote. A reply names no model, unless a router chose one."""
    usage, keys = as_object(reply.get("usage")), ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    fresh, read, written = (as_count(usage.get(key)) for key in keys)
    by_ttl = {as_text(each.get("ttl")): each.get("inputTokens") for each in as_objects(usage.get("cacheDetails"))}
    return Usage(
        None if fresh is None else fresh + (read or 0) + (written or 0),
        as_count(usage.get("outputTokens")),
        read,
        written,
        as_count(by_ttl.get("1h")),
        model=as_text(as_object(as_object(reply.get("trace")).get("promptRouter")).get("invokedModelId")),
        tier=as_text(as_object(reply.get("serviceTier")).get("type")),
    )


def _messages_counts(usage: Json, model: Any) -> Usage:
    keys = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    fresh, read, written = (as_count(usage.get(key)) for key in keys)
    return Usage(
        None if fresh is None else fresh + (read or 0) + (written or 0),
        as_count(usage.get("output_tokens")),
        read,
        written,
        as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        model=as_text(model),
    )


def _twelve_hour_tokens(details: Json) -> int | None:
    return as_count(as_object(details.get("cache_write_tokens_details")).get("ttl_12h_tokens"))


def _cost(usage: Json) -> float | None:
    """With the user's own key, OpenRouter's `cost` is only its fee."""
    cost = usage.get("cost")
    return (
        float(cost) if type(cost) in (int, float) and cost and 0 < cost < 2**20 and not usage.get("is_byok") else None
    )

"""An agent, a proxy and a stand-in provider on one clock, and the scripts that they play."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import httpx

from tests.support.providers_anthropic import Anthropic
from tests.support.providers_client import Agent
from tests.support.providers_gateway import Gateway
from tests.support.providers_openai import OpenAI

EPOCH = 1_797_000_000  # December 2026: list prices depend on the date
REF = re.compile(r"ref=(r\d[\w-]*)")


class Route(NamedTuple):
    provider: object
    dialect: str
    model: str
    ttl: str | None = None  # of the client's own cache breakpoints

    def agent(self, client, **options):
        return Agent(client, self.dialect, self.model, **{"ttl": self.ttl} | options)


ROUTES = {
    "messages": Route(Anthropic, "messages", "claude-opus-4-8", "5m"),
    "messages, bound": Route(Anthropic, "messages", "claude-opus-5-5", "1h"),
    "responses": Route(OpenAI, "responses", "gpt-5.6"),
    "responses, prefixes": Route(OpenAI, "responses", "gpt-5.5"),
    "chat": Route(OpenAI, "openai", "gpt-5.6"),
    "gateway": Route(Gateway, "openai", "anthropic/claude-opus-5-5", "5m"),
    "gateway, details": Route(partial(Gateway, "reasoning_details"), "openai", "claude-opus-5-5", "5m"),
}
BOUND_ROUTES = ("messages, bound", "gateway", "gateway, details")


def share_clock(proxy, provider):
    """Makes `provider.wait` pass for the proxy too."""
    runtime = proxy.app.runtime
    runtime.engine = replace(runtime.engine, clock=lambda: EPOCH + provider.now)


async def through_proxy(start, route, policy="", provider=None, **options):
    """The provider, a new proxy in front of it, and an agent that has sent nothing yet."""
    provider = provider or await start.enter_async_context(route.provider().running())
    proxy = await start(policy, upstream=provider)
    share_clock(proxy, provider)
    return provider, proxy, route.agent(proxy.client, **options)


async def direct(start, route, **options):
    """A new provider, and an agent that talks to it with no proxy."""
    provider = await start.enter_async_context(route.provider().running())
    client = httpx.AsyncClient(base_url=provider.url, trust_env=False, verify=False)
    return provider, route.agent(await start.enter_async_context(client), **options)


def records_in(log):
    """The record behind each request's line in the log."""
    return [line.request for line in log.records if hasattr(line, "request")]


def recall_of(ref, **arguments):
    return ("context_recall", {"ref": ref, **arguments})


def breaks_in(prompts):
    """The places of the prompts that do not extend the one before."""
    return [at for at in range(1, len(prompts)) if not prompts[at].extends(prompts[at - 1])]

"""The common part of servers that state their window, count a prompt on request, and refuse one that is too long."""

import asyncio
from abc import ABC, abstractmethod

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Message, Prompt, Role
from trimtab.dialects.base import ChatRequest
from trimtab.dialects.codec import Json, as_objects, as_text, dumps
from trimtab.upstream.calls import call, parsed
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.probe_cache import Clock, Declined, Failure, ProbeCache
from trimtab.upstream.profile import NO_COUNT_SECONDS, WINDOW_SECONDS, Count, ModelProfile, ModelReport

COUNT_SECONDS = 15.0

_DIALECTS = ("openai", "responses", "messages")  # those that these servers speak
# What a chat template may read beside the messages.
_TEMPLATE_FIELDS = (
    *("tools", "tool_choice", "parallel_tool_calls", "documents", "reasoning_effort", "response_format"),
    *("chat_template", "chat_template_kwargs", "add_generation_prompt", "add_special_tokens", "continue_final_message"),
)


class CountingServer(ABC):
    _unknown: ModelProfile

    def __init__(self, upstream: Upstream, clock: Clock) -> None:
        self._upstream, self._clock = upstream, clock
        self._profiles: ProbeCache[ModelProfile] = ProbeCache(WINDOW_SECONDS, clock)
        self._counts_after: BoundedCache[str, float] = BoundedCache(1 << 20)

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers) -> ModelProfile:
        found = await self._profiles.get(request.model, auth, lambda: self._describe(request.model, auth, load=True))
        return self._unknown if isinstance(found, Failure) else found

    async def count(
        self, request: ChatRequest, prompt: Prompt, body: bytes, dialect_name: str, num_ctx: int | None, auth: Headers
    ) -> Count | None:
        model = request.model
        resting = self._counts_after.get(model)
        if dialect_name not in _DIALECTS or (resting and self._clock() < resting):
            return None
        try:
            chat, whole = await asyncio.to_thread(_chat_request, model, prompt, body, dialect_name)
            tokens = await self._count(model, chat, auth)
        except Declined as declined:
            if declined.status in (404, 405, 501):
                self._counts_after.put(model, self._clock() + NO_COUNT_SECONDS, len(model))
            return None
        return Count(tokens, exact=whole).with_media_of(prompt) if tokens else None

    def grew(self, model: str, num_ctx: int) -> None:  # noqa: B027
        """No request can change these servers' windows."""

    def forget(self, model: str) -> None:
        self._profiles.forget(model)

    async def survey(self, auth: Headers, load: bool) -> list[ModelReport]:
        reports = []
        for name in await self._models(auth):
            try:
                profile = await self._describe(name, auth, load)
            except Declined as declined:
                if declined.status in (401, 403):
                    raise
                profile = self._unknown
            reports.append(
                ModelReport(name, profile.window, profile.maximum, "server" if profile.window else "unknown")
            )
        return reports

    @abstractmethod
    async def _describe(self, model: str, auth: Headers, load: bool) -> ModelProfile: ...

    @abstractmethod
    async def _count(self, model: str, chat: bytes, auth: Headers) -> int | None: ...

    async def _models(self, auth: Headers) -> dict[str, Json]:
        listed = as_objects((await self._ask("/v1/models", auth)).get("data"))
        return {as_text(model.get("id")): model for model in listed}

    async def _ask(self, target: str, auth: Headers, payload: bytes | None = None) -> Json:
        if payload is None:
            status, data = await call(self._upstream, target, auth)
        else:
            status, data = await call(self._upstream, target, auth, payload, COUNT_SECONDS)
        if status != 200:
            raise Declined(status)
        return data


def _chat_request(model: str, prompt: Prompt, body: bytes, dialect_name: str) -> tuple[bytes, bool]:
    """The prompt as a chat completion, which is all that the counting routes take, and whether it is the very same.

    Parts other than text are left out.
    """
    whole = False
    if dialect_name == "openai":
        sent = parsed(body)
        chat = {name: sent[name] for name in _TEMPLATE_FIELDS if name in sent}
        chat["messages"] = [_without_media(message) for message in as_objects(sent.get("messages"))]
        whole = chat["messages"] == sent.get("messages")
    else:
        chat = {"messages": [_chat_message(entry.message) for entry in prompt.entries]}
        if prompt.offers:
            chat["tools"] = [parsed(offer.tool.rendered()) for offer in prompt.offers]
    return dumps({"model": model, **chat}), whole


def _without_media(message: Json) -> Json:
    if not isinstance(message.get("content"), list):
        return message
    return message | {"content": [part for part in as_objects(message["content"]) if part.get("type") == "text"]}


def _chat_message(message: Message) -> Json:
    if message.role is Role.RESULT:
        return {"role": "tool", "content": message.text, "tool_call_id": message.call_id}
    written: Json = {"role": message.role.value, "content": message.text}
    if message.reasoning:
        written["reasoning_content"] = message.reasoning
    if message.calls:
        written["tool_calls"] = [
            {"id": made.id, "type": "function", "function": {"name": made.name, "arguments": made.arguments}}
            for made in message.calls
        ]
    return written

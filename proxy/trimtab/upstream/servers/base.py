"""What trimtab asks of a kind of model server."""

from typing import NamedTuple, Protocol

from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest
from trimtab.dialects.codec import as_objects
from trimtab.upstream.calls import Answer
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.probe_cache import Clock
from trimtab.upstream.profile import Count, ModelProfile, ModelReport, Source


class Probe(NamedTuple):
    """The answers that a server is recognised by. None: there was no answer."""

    models: Answer | None  # GET /v1/models
    version: Answer | None  # GET /api/version

    @property
    def owners(self) -> list[object]:
        return [model.get("owned_by") for model in as_objects(self.models.data.get("data"))] if self.models else []


class ModelServer(Protocol):
    """`auth` is the client's key headers, which a protected server wants on our calls too."""

    name: str  # as its makers spell it

    def __init__(self, upstream: Upstream, clock: Clock) -> None: ...

    def recognises(self, probe: Probe) -> bool: ...

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers) -> ModelProfile:
        """`sets_window`: the request's route can carry a window of its own."""

    async def count(
        self, request: ChatRequest, prompt: Prompt, body: bytes, dialect_name: str, num_ctx: int | None, auth: Headers
    ) -> Count | None:
        """The server's own count of `body`. None for a dialect that it does not know. Raises `UpstreamError`."""

    def grew(self, model: str, num_ctx: int) -> None:
        """We raised this model's window, so a check of its default window must not load it back to that."""

    def forget(self, model: str) -> None:
        """The next request reads this model's window afresh."""

    async def survey(self, auth: Headers, load: bool) -> list[ModelReport]:
        """Every chat model's default window; loads none unless told to. Raises `UpstreamError` or `Declined`."""

    def advice(self, source: Source, window: int) -> str:
        """How to get a window of this size, in place of one that came from `source`: a clause in the imperative."""

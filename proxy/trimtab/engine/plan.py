"""A body that is ready to go upstream, and how one is written from a folded prompt."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from trimtab.conversation.checks import check_promises
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError
from trimtab.engine.offload import computed
from trimtab.engine.pinning import HEAVY_SLOTS
from trimtab.engine.window import Window
from trimtab.rewrite.state import FoldState
from trimtab.telemetry.record import Figures


class Written(NamedTuple):
    body: bytes
    estimated: int  # by our count
    tokens: int  # by the model's, as well as we know it
    exact: bool
    state: FoldState | None  # None where the original goes on
    layers: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Plan:
    body: bytes
    rendered: bool  # False: these are the client's own bytes
    estimated: int
    state: FoldState | None
    figures: Figures
    refusal: ProxyError | None  # if it does not fit
    own_tools: frozenset[str]  # the calls to hide from the client
    local: bool  # the upstream is a self-hosted server


async def write(
    request: ChatRequest, prompt: Prompt, estimated: int, window: Window, wanted: Overrides
) -> tuple[bytes, int, bool]:
    """Checks and renders a prompt, and has it counted. Gives the body, its tokens, and whether they are exact."""
    sizing, heavy = window.sizing, len(prompt.entries) > HEAVY_SLOTS
    changed = await computed(lambda: prompt.differs_from(request.conversation), heavy)
    doubtful = sizing.leaves_to_upstream(estimated)

    def render() -> bytes:
        if changed:
            check_promises(request.conversation, prompt)
        elif overrides == Overrides() and not doubtful:
            return request.body
        return request.render(
            prompt, replace(wanted, num_ctx=overrides.num_ctx, reply_allowance=overrides.reply_allowance)
        )

    tokens, exact, rendered_with = sizing.expected(estimated), False, None
    while True:
        await window.grow_for(estimated, tokens, exact)
        if (overrides := sizing.overrides(estimated, tokens, exact, changed)) == rendered_with:
            break
        body = await computed(render, heavy)
        if rendered_with is None:
            tokens, exact = await window.count(prompt, body, estimated, overrides.num_ctx)
        rendered_with = overrides
    return body, tokens, exact

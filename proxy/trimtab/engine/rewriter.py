"""Folds one request's history, and writes the result as a body that is checked and counted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from trimtab.conversation.checks import check_promises
from trimtab.conversation.layers import layers_received
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest, Overrides
from trimtab.engine.offload import computed
from trimtab.engine.pinning import Pinning
from trimtab.engine.window import Window
from trimtab.providers.rules import RULES
from trimtab.rewrite.breakpoints import breakpoints
from trimtab.rewrite.outlook import outlook_of
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.visits import Visit

# The first pass goes by an estimate; the others, by what the upstream counted.
PASSES = 4


class Written(NamedTuple):
    body: bytes
    prompt: Prompt
    estimated: int  # by our count
    tokens: int  # by the model's, as well as we know it
    fits: bool
    state: FoldState | None  # None where the original goes on
    layers: Mapping[str, int]
    long: int = 0  # how many leading entries a long-lived entry of the cache serves


async def rewritten(request: ChatRequest, pinning: Pinning, window: Window, wanted: Overrides, visit: Visit) -> Written:
    """Folds the newest step, under a better limit each time that the upstream's count gives one."""
    sizing = window.sizing
    limit = sizing.limit()
    for _ in range(PASSES):
        state = await pinning.decide(limit, sizing.slack(limit))
        prompt, overrides = state.prompt(), replace(wanted, breakpoint_key=RULES[state.provider.rule].breakpoint_key)
        layout = state.cache_layout(visit.long, pinning.history.settings.policy.results.keep_last != "off")
        outlook = outlook_of(visit, request.conversation, state.provider)
        prompt = replace(prompt, breakpoints=breakpoints(prompt, state.provider, outlook, layout))
        theirs = [offer for offer in prompt.offers if offer.source is not None]
        if wanted.final_round and theirs and not state.is_bound:
            # Without our tools the model can still call the client's, where a ban on calls would end the run.
            prompt, overrides = replace(prompt, offers=theirs), replace(overrides, final_round=False)
        body, tokens, exact = await _write(request, prompt, state.tokens, window, overrides)
        if (limit := sizing.better_limit(limit, state.tokens, tokens, exact, state.report.overflowed)) is None:
            break
    layers = await computed(state.layers)
    return Written(
        body, prompt, state.tokens, tokens, sizing.admits(state.tokens, tokens, exact), state, layers, layout.long
    )


async def original(request: ChatRequest, window: Window, wanted: Overrides) -> Written:
    conversation, prompt = request.conversation, Prompt.unchanged(request.conversation)
    chars = sum(len(message.text) for message in conversation.messages)
    estimated, layers = await computed(lambda: (conversation.tokens, layers_received(conversation)), chars)
    body, tokens, exact = await _write(request, prompt, estimated, window, wanted)
    return Written(body, prompt, estimated, tokens, window.sizing.admits(estimated, tokens, exact), None, layers)


async def _write(
    request: ChatRequest, prompt: Prompt, estimated: int, window: Window, wanted: Overrides
) -> tuple[bytes, int, bool]:
    """Checks and renders a prompt, and has it counted. Gives the body, its tokens, and whether they are exact."""
    sizing = window.sizing
    changed = await computed(lambda: prompt.differs_from(request.conversation))
    needs_writing = changed or prompt.breakpoints or sizing.leaves_to_upstream(estimated)

    def render() -> bytes:
        if changed:
            check_promises(request.conversation, prompt)
        if not needs_writing and sized == Overrides():
            return request.body
        return request.render(prompt, replace(wanted, num_ctx=sized.num_ctx, reply_allowance=sized.reply_allowance))

    tokens, exact, rendered_with = sizing.expected(estimated), False, None
    while True:
        await window.grow_for(estimated, tokens, exact)
        if (sized := sizing.overrides(estimated, tokens, exact, changed)) == rendered_with:
            break
        body = await computed(render)
        if rendered_with is None:
            tokens, exact = await window.count(prompt, body, estimated, sized.num_ctx)
        rendered_with = sized
    return body, tokens, exact

"""Writes a decided prompt as a body that is checked and counted."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from trimtab.conversation.checks import check_promises
from trimtab.conversation.layers import layers_received
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest, Overrides
from trimtab.engine.guard.window import Window
from trimtab.engine.offload import computed
from trimtab.engine.setting import Setting
from trimtab.providers.rules import RULES
from trimtab.rewrite import rules
from trimtab.rewrite.anchor import cache_layout
from trimtab.rewrite.apply import with_prefill
from trimtab.rewrite.breakpoints import breakpoints
from trimtab.rewrite.decide import Decided
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.outlook import outlook_of
from trimtab.rewrite.view import View

# The first pass goes by an estimate; the others, by what the upstream counted.
PASSES = 4


class Rendered(NamedTuple):
    body: bytes
    prompt: Prompt
    estimated: int  # by our count
    tokens: int  # by the model's, as well as we know it
    fits: bool
    layers: Mapping[str, int]
    view: View | None = None  # None where the original goes on
    long: int = 0  # how many leading entries a long-lived entry of the cache serves


async def write_decided(
    decide: Callable[[Facts], Awaitable[Decided]], facts: Facts, setting: Setting, wanted: Overrides
) -> tuple[Decided, Rendered]:
    """Decides again, under a better limit, each time that the upstream's count gives one."""
    request, sizing, provider = setting.request, setting.window.sizing, facts.provider
    limit, outlook = sizing.soft_limit(), outlook_of(setting.visit, request.conversation, provider)
    for _ in range(PASSES):
        decided = await decide(replace(facts, limits=setting.limits(limit)))
        view = with_prefill(decided.view, setting.chain.prefill)
        prompt, layout = view.prompt(), cache_layout(view, facts)
        prompt = replace(prompt, breakpoints=breakpoints(prompt, provider, outlook, layout))
        overrides = replace(wanted, breakpoint_key=RULES[provider.rule].breakpoint_key)
        theirs = [offer for offer in prompt.offers if offer.source is not None] if wanted.final_round else []
        if theirs and not rules.is_bound(view, facts):
            # Without our tools the model can still call the client's, where a ban on calls would end the run.
            prompt, overrides = replace(prompt, offers=theirs), replace(overrides, final_round=False)
        body, tokens, exact = await _write(request, prompt, view.tokens, setting.window, overrides)
        if (limit := sizing.better_limit(limit, view.tokens, tokens, exact, decided.overflowed)) is None:
            break
    fits, layers = sizing.admits(view.tokens, tokens, exact), await computed(view.layers)
    return decided, Rendered(body, prompt, view.tokens, tokens, fits, layers, view, layout.long)


async def write_original(request: ChatRequest, window: Window, wanted: Overrides) -> Rendered:
    conversation, prompt = request.conversation, Prompt.unchanged(request.conversation)

    def measured() -> tuple[int, Mapping[str, int]]:
        skipped = sum(conversation.messages[index].tokens for index in conversation.superseded)
        return conversation.tokens - skipped, layers_received(conversation)

    estimated, layers = await computed(measured, sum(len(message.text) for message in conversation.messages))
    body, tokens, exact = await _write(request, prompt, estimated, window, wanted)
    return Rendered(body, prompt, estimated, tokens, window.sizing.admits(estimated, tokens, exact), layers)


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

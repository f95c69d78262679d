"""Which of the client's tools are offered. The list only grows, at its end: any other change loses the whole cache.

The exception is a list that is full: by `tools.max`, by the upstream's limit or by the window.
"""

import re
from collections.abc import Collection

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import Kind
from trimtab.rewrite.agent_stats import steps_left
from trimtab.rewrite.context_tools.definitions import MAX_CLIENT_TOOLS
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.step import Step
from trimtab.rewrite.tools.forecast import LEADING, Forecast
from trimtab.rewrite.tools.index import QUERY_CHARS
from trimtab.rewrite.tools.memo import Pruning
from trimtab.rewrite.tools.offered import ToolList

# The first five were tuned on the same runs as the forecast, and on an agent with 44 related tools.
# Under this, a set of related tools costs more in breaks and searches than pruning saves.
WORTH_PRUNING_TOKENS = 8000
WORTH_HIDING_TOKENS = 4000
TYPICAL_GUESSES = 8
# Near break-even, an agent would keep switching between a short list and the whole one.
CLEAR_GAIN = 3
# Fallback tools leave the rest of the list to later requests' matches.
MOST_WITH_FALLBACKS = 90
# Bounds on the answer to a search: the usual and the most tools that join, and the names listed if none matches.
FOUND = 5
MOST_FOUND = 20
LISTED_NAMES = 300
# In a full window, mere guesses leave this much of the room, so that the next tools to join force no other cut.
SPARE_SHARE = 0.2
_BETWEEN_NAMES = re.compile(r"[\s,`'\"]+")


class PruneTools:
    """Picks the list that a conversation opens with."""

    name = "prune"

    def apply(self, step: Step) -> None:
        if not step.state.step and step.conversation.toolset.tools:
            _open_tools(step.state, step.request, step.conversation, step.settings)


class RestoreTools:
    """Adds the pruned tools that a step turns out to need."""

    name = "prune"

    def apply(self, step: Step) -> None:
        _grow_tools(step.state, step.request, step.choice.chosen_tools, step.conversation, step.settings)


def _open_tools(state: FoldState, request: str, conversation: Conversation, settings: Settings) -> None:
    tools = ToolList(state, conversation, settings)
    index, limit = tools.index, settings.policy.tools.max
    state.set_offers(index.offers, "tools")
    if slimmed := conversation.toolset.tokens - index.tokens:
        state.record("compact", "tools", "titles and blank space removed", slimmed)
    # A request that demands a call is refused if it has no tools.
    allowed = index.allowed or ([0] if conversation.must_call and not conversation.chosen_tools else [])
    tools.keep(allowed, "tools", "the policy never offers them")
    capped = isinstance(limit, int) and len(allowed) > limit
    if not capped and not (limit == "auto" and _may_pay(state, tools, settings)):
        return
    forecast, needed = tools.forecast(), sorted(tools.indispensable())
    usual = {*index.essential, *index.core, *forecast.usual}
    if capped:
        wanted = [*needed, *index.core, *forecast.by_need(request, fill=not tools.searchable)]
    elif not _pays(state, tools, forecast, settings):
        return
    else:
        guessed = [] if forecast.predictable else forecast.matching(request)
        wanted = [*needed, *index.core, *forecast.asked_for(request, usual), *guessed, *forecast.usual]
        if not (state.stats.tools or forecast.predictable) and set(wanted) <= {*index.essential, *index.core}:
            return  # Nothing tells which tools matter.
        wanted += [] if forecast.predictable else forecast.fallbacks(request)
    wanted = list(dict.fromkeys(wanted))[: max(tools.cap, len(needed), not tools.searchable)]
    state.update_memo(Pruning, active=True, forced=capped, varies=not usual.issuperset(wanted))
    # What every run shares comes first, in the client's order, and stays in the cache from one run to the next.
    tools.keep(usual.intersection(wanted), "tools", "they do not match the task")
    tools.offer_search("tools")
    tools.append(wanted, "they match the task")


def _grow_tools(
    state: FoldState, request: str, chosen: Collection[str], conversation: Conversation, settings: Settings
) -> None:
    if chosen or state.memo(Pruning).chosen:
        state.update_memo(Pruning, chosen=tuple(chosen))
    if not state.memo(Pruning).active and not (chosen and settings.policy.tools.never):
        return
    tools = ToolList(state, conversation, settings)
    needed = tools.hidden([*tools.chosen(), *tools.just_called()])
    guessed = (
        _guess(state, tools, request, bool(needed)) if request and state.step and state.memo(Pruning).active else []
    )
    if state.step and not (state.adds_tools_freely or state.report.may_break or not state.provider.read_price):
        # A guess is no reason to break now, and with bound thinking only `tool_choice` is.
        needed, guessed = tools.hidden(tools.chosen()) if state.is_bound else needed, []
    if not needed and not guessed:
        return
    if _has_lost_money(state, tools, settings):
        tools.append([*needed, *tools.index.allowed], "hiding them has cost more than it saved")
        return
    # Where the model cannot search, a full list has to make way for a new subject.
    taken = tools.offered() if tools.searchable else tools.indispensable()
    guessed = guessed[: max(tools.cap - len(taken.union(needed)), 0)]
    if state.memo(Pruning).active:
        tools.make_room([*needed, *guessed], tools.cap if guessed or not state.step else MAX_CLIENT_TOOLS)
    tools.append([*needed, *guessed], "the conversation now needs them")


def find_tools(state: FoldState, query: str, conversation: Conversation, settings: Settings) -> str:
    """Adds the pruned tools that match, and words the answer for the model."""
    tools = ToolList(state, conversation, settings)
    hidden = tools.hidden(tools.index.allowed)
    if not hidden:
        return "Every tool is already listed."
    named = tools.index.places_of(_BETWEEN_NAMES.split(query[:QUERY_CHARS]))
    ranked = [place for place, _ in tools.forecast().ranked(query)]
    listed = sorted(tools.offered().intersection([*named, *ranked[:1]]))
    found = tools.hidden([*named, *ranked])[: min(max(FOUND, len(named)), MOST_FOUND)]
    answer = [f"Already listed: {', '.join(tools.names(listed))}"] if listed else []
    if not found:
        others = ", ".join(tools.names(hidden[:LISTED_NAMES]))
        return "\n".join([*answer, f"No match among the other tools. Ask for them by name: {others}"])
    tools.make_room([*found, *listed], MAX_CLIENT_TOOLS)
    tools.append(found, "the model searched for them")
    state.update_memo(Pruning, found=(*state.memo(Pruning).found, *tools.names(found)))
    return "\n".join([f"Now available: {', '.join(tools.names(found))}", *answer])


def prune_to_fit(
    state: FoldState, allowance: int, conversation: Conversation, settings: Settings, keep_core: bool = False
) -> None:
    """Cuts the list to `allowance` tokens. Tools for running and reading go last, or with `keep_core` never."""
    tools = ToolList(state, conversation, settings)
    index, offered = tools.index, tools.offered()
    said = (slot.body if slot.kind in (Kind.TASK, Kind.REQUEST) else slot.follow_up for slot in reversed(state.slots))
    # A large set is cut to what the run is likely to call. A small set is all the agent's own, and keeps what fits.
    fill = index.allowed_tokens <= WORTH_PRUNING_TOKENS or not tools.searchable
    wanted = [*index.core]
    wanted += [place for name in reversed(state.memo(Pruning).found) for place in index.places_of([name])]
    wanted += tools.forecast().by_need(next(filter(None, said), ""), fill)
    kept = tools.indispensable().union(index.core if keep_core else ()) & offered
    room = allowance - state.tool_tokens + index.tokens_of(offered - kept)
    if room < 0 and _only_tools_can_go(state):
        for place in tools.long_uncalled():
            if room < SPARE_SHARE * allowance and place in kept and not (keep_core and place in index.core):
                kept.remove(place)
                room += index.tools[place].tokens
    sure = {*index.core, *index.places_of(name for name, _ in state.stats.tools)}
    for place in wanted:
        spare = 0 if place in sure else SPARE_SHARE * allowance
        fits = index.tools[place].tokens + spare <= room and len(kept) < tools.cap
        if place in offered and place not in kept and (fits or not kept):
            kept.add(place)
            room -= index.tools[place].tokens
    if kept < offered:
        state.update_memo(Pruning, active=True, forced=True)
        tools.keep(kept, "overflow", "the prompt would not fit")
        tools.offer_search("overflow")


def _only_tools_can_go(state: FoldState) -> bool:
    """Whether earlier steps are collapsed and the tools outweigh the rest, so that only a refusal is left."""
    unfolded = any(slot.kind is Kind.RESULT and slot.step < state.step for slot in state.slots)
    return bool(state.recap.steps) and not unfolded and state.tool_tokens > state.tokens - state.fixed_tokens


def _may_pay(state: FoldState, tools: ToolList, settings: Settings) -> bool:
    cached_is_free = not (state.provider.read_price or settings.breaks_always)
    return tools.searchable and not cached_is_free and tools.index.allowed_tokens > WORTH_PRUNING_TOKENS


def _pays(state: FoldState, tools: ToolList, forecast: Forecast, settings: Settings) -> bool:
    """Whether pruning pays for this agent. Decided by request, runs would take turns and find no list cached."""
    index, runs = tools.index, state.stats.runs
    usual = index.tokens_of({*index.essential, *forecast.usual})
    if index.allowed_tokens - usual < WORTH_HIDING_TOKENS or len(index.essential) > MAX_CLIENT_TOOLS:
        return False
    if settings.breaks_always or not runs:
        return True
    rent = state.provider.rent(1, max(steps_left(state.stats, 0) * (runs + 1) / runs, 1))
    surcharge = state.provider.surcharge(1)
    # A run with a list of its own reads that and the system prompt afresh, where the whole list would be cached.
    system = sum(slot.tokens for slot in state.slots if slot.kind is Kind.SYSTEM)
    guesses = index.allowed_tokens * min(TYPICAL_GUESSES / len(index.allowed), 1 / 4)
    if (index.allowed_tokens - guesses) * rent > (system + guesses) * surcharge:
        return True
    changes = forecast.change_rate * (system + usual) * surcharge
    return (index.allowed_tokens - usual) * rent > CLEAR_GAIN * changes


def _guess(state: FoldState, tools: ToolList, request: str, breaking_anyway: bool) -> list[int]:
    """The hidden tools for whose sake a later message is worth a break."""
    forecast, offered = tools.forecast(), tools.offered()
    asked = forecast.asked_for(request, offered)
    if forecast.predictable or (forecast.new and forecast.usual and tools.searchable and not asked):
        return asked
    matching = forecast.matching(request)
    if state.memo(Pruning).forced:
        worth = asked or breaking_anyway or tools.hidden(matching[:LEADING])
        return tools.hidden([*asked, *matching]) if worth else []
    if not matching or not (asked or breaking_anyway or tools.balance() >= tools.break_cost()):
        return []
    guessed = tools.hidden([*asked, *matching, *forecast.fallbacks(request)])
    return guessed[: max(len(tools.hidden([*asked, *matching])), MOST_WITH_FALLBACKS - len(offered))]


def _has_lost_money(state: FoldState, tools: ToolList, settings: Settings) -> bool:
    """Whether breaks have cost more than hiding tools has saved. The next break then restores every tool."""
    optional = state.memo(Pruning).active and not state.memo(Pruning).forced and not settings.breaks_always
    return optional and len(tools.index.allowed) <= MAX_CLIENT_TOOLS and tools.balance() < 0

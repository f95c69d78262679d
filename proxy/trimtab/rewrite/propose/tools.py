"""Which tools are offered. The list only grows, at its end: any other change loses the whole cache.

The exception is a list that is full: by `tools.max`, by the upstream's limit or by the window.
"""

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.agent_stats import steps_left, usually_cut
from trimtab.rewrite.context_tools.definitions import MAX_CLIENT_TOOLS, READERS
from trimtab.rewrite.draft.tool_list import WORTH_PRUNING_TOKENS, ToolList
from trimtab.rewrite.edits import Pruning
from trimtab.rewrite.facts import Facts, Proposal, required, wish
from trimtab.rewrite.tools.forecast import LEADING, Forecast
from trimtab.rewrite.view import View

# These were tuned on the same runs as the forecast, and on an agent with 44 related tools.
WORTH_HIDING_TOKENS = 4000
TYPICAL_GUESSES = 8
# Near break-even, an agent would keep switching between a short list and the whole one.
CLEAR_GAIN = 3
# Fallback tools leave the rest of the list to later requests' matches.
MOST_WITH_FALLBACKS = 90
# Beside an opening of this size our tools add under 1%, and joining later would have all of it read again.
CHEAP_BESIDE_TOKENS = 10_000
BANNED = "the policy never offers them"


def open_tools(view: View, facts: Facts) -> Proposal | None:
    """Picks the list that a conversation opens with, and picks again when the client changes its own."""
    conversation, policy, provider = facts.conversation, facts.policy, facts.provider
    if view.toolset == conversation.toolset.digest or not conversation.toolset.tools:
        return None
    tools = ToolList(view, facts)
    tools.offers, tools.pruning, tools.slim, tools.joins_after = (
        list(tools.index.offers),
        Pruning(),
        policy.tools.slim,
        None,
    )
    # A request that demands a call is refused if it has no tools.
    tools.keep(tools.index.allowed or ([0] if conversation.must_call and not conversation.chosen_tools else []))
    said = (slot.text if slot.kind in (Kind.TASK, Kind.REQUEST) else slot.follow_up for slot in reversed(view.slots))
    _prune(tools, view.request or next(filter(None, said), ""), view, facts)
    opening = view.tokens - view.tool_tokens + sum(offer.tool.tokens for offer in tools.offers)
    clears = policy.results.keep_last != "off" and bool(provider.read_price)
    is_cheap = clears and opening >= CHEAP_BESIDE_TOKENS and not provider.adds_tools
    tools.join(["remember", *(READERS if is_cheap or view.has_cut or usually_cut(view.stats) else ())])
    return required("prune", "they do not match the task" if tools.pruning.active else BANNED, "tools", tools.edits())


def withdraw_banned_tools(view: View, facts: Facts) -> Proposal | None:
    """A tool that the policy has banned since the conversation opened goes at once."""
    if not facts.policy.tools.never or not view.offers:
        return None
    tools = ToolList(view, facts)
    demanded = {*tools.chosen(), *tools.index.places_of(view.pruning.demanded, even_banned=True)}
    if (kept := tools.offered() - (tools.index.banned - demanded)) or not facts.conversation.must_call:
        tools.keep(kept)
    return required("prune", BANNED, "tools", tools.edits())


def list_late_tools(view: View, facts: Facts) -> Proposal | None:
    """Moves tools that joined late into the list, for a model or an upstream that takes none."""
    if facts.provider.adds_tools or all(offer.after is None for offer in view.offers):
        return None
    tools = ToolList(view, facts)
    tools.offers = [offer._replace(after=None) for offer in tools.offers]
    return required("prune", "", "tools", tools.edits())


def add_tools(view: View, facts: Facts) -> Proposal | None:
    """Adds the hidden tools that a step turns out to need, and those that a new request is likely to."""
    if not view.pruning.active and not (facts.conversation.chosen_tools and view.offers != ()):
        return None
    tools, request = ToolList(view, facts), view.request
    is_free = tools.joins_after is not None or not view.intact
    may_break = rules.may_break(view, facts)
    # With bound thinking, only `tool_choice` is a reason to break.
    needed = tools.hidden([*tools.chosen(), *(tools.just_called() if is_free or may_break else ())])
    guessed, are_sure = list[int](), False
    if request and view.step and view.pruning.active and (is_free or (may_break and not facts.hold)):
        guessed, are_sure = _guess(tools, request, breaking_anyway=bool(needed))
    if not needed and not guessed:
        return None
    tools.note(demanded=(*view.pruning.demanded, *tools.names(p for p in needed if p in tools.index.banned)))
    if _has_lost_money(tools, facts):
        tools.append([*needed, *tools.index.allowed])
        return required("prune", "hiding them has cost more than it saved", "tools", tools.edits())
    # Where the model cannot search, a full list has to make way for a new subject.
    taken = tools.offered() if tools.searchable else tools.indispensable()
    guessed = guessed[: max(tools.cap - len(taken.union(needed)), 0)]
    if view.pruning.active:
        tools.make_room([*needed, *guessed], tools.cap if guessed or not view.step else MAX_CLIENT_TOOLS)
    tools.append([*needed, *guessed])
    return (required if needed or are_sure else wish)(
        "prune", "the conversation now needs them", "tools", tools.edits()
    )


def _prune(tools: ToolList, request: str, view: View, facts: Facts) -> None:
    index, limit = tools.index, facts.policy.tools.max
    capped = isinstance(limit, int) and len(tools.offers) > limit
    cached_is_free = not (facts.provider.read_price or facts.breaks_always)
    may_pay = tools.searchable and not cached_is_free and index.allowed_tokens > WORTH_PRUNING_TOKENS
    if not capped and not (limit == "auto" and may_pay):
        return
    forecast, needed = tools.forecast(), sorted(tools.indispensable() - index.banned)
    usual = {*index.essential, *index.core, *forecast.usual}
    if capped:
        wanted = [*needed, *index.core, *forecast.by_need(request, fill=not tools.searchable)]
    elif not _pays(tools, forecast, view, facts):
        return
    else:
        guessed = [] if forecast.predictable else forecast.matching(request)
        wanted = [*needed, *index.core, *forecast.asked_for(request, usual), *guessed, *forecast.usual]
        if not (view.stats.tools or forecast.predictable) and set(wanted) <= {*index.essential, *index.core}:
            return  # Nothing tells which tools matter.
        wanted += [] if forecast.predictable else forecast.fallbacks(request)
    wanted = list(dict.fromkeys(wanted))[: max(tools.cap, len(needed), not tools.searchable)]
    tools.pruning = Pruning(active=True, forced=capped, varies=not usual.issuperset(wanted))
    # What every run shares comes first, in the client's order, and stays in the cache from one run to the next.
    tools.keep(usual.intersection(wanted))
    tools.offer_search()
    tools.append(wanted)


def _pays(tools: ToolList, forecast: Forecast, view: View, facts: Facts) -> bool:
    """Whether pruning pays for this agent. Decided by request, runs would take turns and find no list cached."""
    index, runs = tools.index, view.stats.runs
    usual = index.tokens_of({*index.essential, *forecast.usual})
    if index.allowed_tokens - usual < WORTH_HIDING_TOKENS or len(index.essential) > MAX_CLIENT_TOOLS:
        return False
    if facts.breaks_always or not runs:
        return True
    rent = facts.provider.rent(1, max(steps_left(view.stats, 0) * (runs + 1) / runs, 1))
    surcharge, system = facts.provider.surcharge(1), view.system_tokens
    # A run with a list of its own reads that and the system prompt afresh, where the whole list would be cached.
    guesses = index.allowed_tokens * min(TYPICAL_GUESSES / len(index.allowed), 1 / 4)
    if (index.allowed_tokens - guesses) * rent > (system + guesses) * surcharge:
        return True
    changes = forecast.change_rate * (system + usual) * surcharge
    return (index.allowed_tokens - usual) * rent > CLEAR_GAIN * changes


def _guess(tools: ToolList, request: str, breaking_anyway: bool) -> tuple[list[int], bool]:
    """The hidden tools that a later message is likely to need, and whether they are worth a break in any case."""
    forecast, offered = tools.forecast(), tools.offered()
    asked = forecast.asked_for(request, offered)
    if forecast.predictable or (forecast.new and forecast.usual and tools.searchable and not asked):
        return asked, True
    matching = forecast.matching(request)
    if tools.pruning.forced:
        worth = asked or breaking_anyway or tools.hidden(matching[:LEADING])
        return tools.hidden([*asked, *matching]) if worth else [], True
    guessed = tools.hidden([*asked, *matching, *forecast.fallbacks(request)]) if matching else []
    return guessed[: max(len(tools.hidden([*asked, *matching])), MOST_WITH_FALLBACKS - len(offered))], bool(asked)


def _has_lost_money(tools: ToolList, facts: Facts) -> bool:
    """Whether growing the list has cost more than hiding tools has saved. The next break then restores every tool."""
    optional = tools.pruning.has_grown and not tools.pruning.forced and not facts.breaks_always
    return optional and len(tools.index.allowed) <= MAX_CLIENT_TOOLS and facts.balance.sent > facts.balance.direct

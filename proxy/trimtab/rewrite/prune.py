"""Which of the client's tools are offered. The list only grows, at its end: any other change loses the whole cache."""

import re
from collections.abc import Iterable, Sequence

from trimtab.conversation.model import Conversation, Offer
from trimtab.conversation.steps import Kind
from trimtab.policy.globs import matches
from trimtab.rewrite.catalogue import Catalogue, catalogue_of
from trimtab.rewrite.own_tools import MAX_TOOLS, join
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState

# Under this, a set of related tools costs more in breaks and searches than pruning saves.
WORTH_PRUNING_TOKENS = 8000
TOP = 20
FOUND = 5
LEAST_SHARE_OF_BEST = 0.35
SETTLED_RUNS = 3
_FINISHING = re.compile(
    r"(?:final|finish|done|submit|terminate|stop|attempt_completion|task_?(?:done|complete)|complete_?task|respond)"
    r"(?:_?(?:answer|result|response|output|task)\w*)?",
    re.IGNORECASE,
)


def is_finishing(name: str) -> bool:
    return _FINISHING.fullmatch(name) is not None


def open_tools(state: FoldState, request: str, conversation: Conversation, settings: Settings) -> None:
    catalogue, policy = _catalogue(conversation, settings), settings.policy.tools
    state.set_offers(catalogue.offers, "tools")
    if slimmed := conversation.toolset.tokens - catalogue.tokens:
        state.record("compact", "tools", "titles and blank space removed", slimmed)
    allowed = _allowed(catalogue, settings)
    if isinstance(policy.max, int):
        state.pruned = len(allowed) > policy.max
    elif policy.max == "auto" and settings.may_offer("find_tools", conversation):
        state.pruned = catalogue.tokens > WORTH_PRUNING_TOKENS and (settings.read_price > 0 or settings.breaks_always)
    if not state.pruned:
        _offer(state, [catalogue.offers[place] for place in allowed], "tools", "the policy never offers them")
        return
    places = _essential(state, catalogue, settings)
    learned = {name for name, _ in state.habits.tools}
    places += [place for place in allowed if catalogue.offers[place].tool.name in learned]
    if state.habits.runs < SETTLED_RUNS or isinstance(policy.max, int):
        places += _matching(catalogue, request or _briefing(state), settings, TOP)
    places = _within_max(places, len(_essential(state, catalogue, settings)), settings)
    if not places and not settings.may_offer("find_tools", conversation):
        places = _within_max(allowed, 0, settings) or allowed[:1]
    _offer(state, [catalogue.offers[place] for place in places], "tools", "they do not match the task")
    join(state, ["find_tools"], conversation, settings, "tools")


def grow_tools(
    state: FoldState, request: str, chosen: Sequence[str], conversation: Conversation, settings: Settings
) -> None:
    if not state.pruned and not (chosen and settings.policy.tools.never):
        return
    catalogue = _catalogue(conversation, settings)
    places = [place for place, offer in enumerate(catalogue.offers) if offer.tool.name in chosen]
    if state.pruned:
        places += _essential(state, catalogue, settings)
        limit = settings.policy.tools.max
        room = limit - sum(offer.source is not None for offer in state.offers) if isinstance(limit, int) else TOP
        if request and state.step and state.habits.runs < SETTLED_RUNS:
            offered = {offer.source for offer in state.offers}
            places += [p for p in _matching(catalogue, request, settings, TOP) if p not in offered][: max(room, 0)]
    _append(state, catalogue, places, "the conversation now needs them")


def find_tools(state: FoldState, query: str, conversation: Conversation, settings: Settings) -> str:
    """Adds the pruned tools that match, and words the answer for the model."""
    catalogue = _catalogue(conversation, settings)
    offered = {offer.source for offer in state.offers}
    hidden = [place for place in _allowed(catalogue, settings) if place not in offered]
    named = [place for place in hidden if catalogue.offers[place].tool.name in query.replace(",", " ").split()]
    ranked = [place for place, _ in catalogue.ranked(query) if place in set(hidden)]
    found = list(dict.fromkeys(named + ranked))[: max(FOUND, len(named))]
    _append(state, catalogue, found, "the model searched for them")
    if found:
        return "Now available: " + ", ".join(catalogue.offers[place].tool.name for place in found)
    if not hidden:
        return "Every tool is already listed."
    return "No match. Ask for one of these by name: " + ", ".join(catalogue.offers[p].tool.name for p in hidden[:300])


def prune_to_fit(state: FoldState, allowance: int, conversation: Conversation, settings: Settings) -> None:
    catalogue = _catalogue(conversation, settings)
    requests = [slot.body for slot in state.slots if slot.kind in (Kind.TASK, Kind.REQUEST)]
    essential = _essential(state, catalogue, settings)
    essential += [p for p, offer in enumerate(catalogue.offers) if offer.tool.name in conversation.chosen_tools]
    learned = {name for name, _ in state.habits.tools}
    offered = [offer.source for offer in state.offers if offer.source is not None]
    ranked = [place for place, _ in catalogue.ranked("\n".join(requests[-1:] + requests[:1]) or _briefing(state))]
    liked = [*ranked[:3], *(p for p in offered if catalogue.offers[p].tool.name in learned), *ranked, *offered]
    kept = set(essential)
    # Well under the allowance, so that the next tool to be found does not force another break.
    room = allowance * 0.8 - sum(o.tool.tokens for o in state.offers if o.source is None or o.source in kept)
    for place in dict.fromkeys(place for place in liked if place in set(offered) - kept):
        if catalogue.offers[place].tool.tokens <= room or not kept:
            kept.add(place)
            room -= catalogue.offers[place].tool.tokens
    if len(offers := [o for o in state.offers if o.source is None or o.source in kept]) < len(state.offers):
        state.pruned = True
        _offer(state, offers, "overflow", "the prompt would not fit")
        join(state, ["find_tools"], conversation, settings, "overflow")


def _catalogue(conversation: Conversation, settings: Settings) -> Catalogue:
    return catalogue_of(conversation.toolset, settings.policy.tools.slim)


def _allowed(catalogue: Catalogue, settings: Settings) -> list[int]:
    never = settings.policy.tools.never
    return [place for place, (tool, _, _) in enumerate(catalogue.offers) if tool.fixed or not matches(tool.name, never)]


def _essential(state: FoldState, catalogue: Catalogue, settings: Settings) -> list[int]:
    always = settings.policy.tools.always
    tools = [(place, catalogue.offers[place].tool) for place in _allowed(catalogue, settings)]
    return [
        place
        for place, tool in tools
        if tool.fixed or tool.name in state.called or matches(tool.name, always) or is_finishing(tool.name)
    ]


def _matching(catalogue: Catalogue, query: str, settings: Settings, top: int) -> list[int]:
    allowed = set(_allowed(catalogue, settings))
    ranked = [(place, score) for place, score in catalogue.ranked(query) if place in allowed][:top]
    return [place for place, score in ranked if score >= LEAST_SHARE_OF_BEST * ranked[0][1]]


def _within_max(places: Iterable[int], essential: int, settings: Settings) -> list[int]:
    limit = settings.policy.tools.max
    return list(dict.fromkeys(places))[: max(limit if isinstance(limit, int) else MAX_TOOLS - 8, essential)]


def _briefing(state: FoldState) -> str:
    return "\n".join(slot.body for slot in state.slots if slot.kind is Kind.SYSTEM)


def _append(state: FoldState, catalogue: Catalogue, places: Iterable[int], reason: str) -> None:
    offered = {offer.source for offer in state.offers}
    new = [catalogue.offers[place] for place in dict.fromkeys(places) if place not in offered]
    _offer(state, [*state.offers, *new], "tools", reason)


def _offer(state: FoldState, offers: Sequence[Offer], cause: str, reason: str) -> None:
    change, before = len(offers) - len(state.offers), state.tokens
    if change:
        state.set_offers(tuple(offers), cause)
        subject = f"{abs(change)} tools {'added' if change > 0 else 'pruned'}"
        state.record("prune", subject, reason, before - state.tokens)

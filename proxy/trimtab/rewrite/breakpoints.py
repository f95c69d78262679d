"""Where our cache breakpoints go in a prompt whose edits are chosen, and how long each entry lives."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from trimtab.conversation.model import OPENING, TOOLS, Entry, Prompt, Role
from trimtab.providers.provider import Provider
from trimtab.rewrite.outlook import Outlook, outlasting_pays

# Claude counts up to this many tokens for one of ours. A breakpoint before its least cached size costs nothing.
MOST_TOKEN_RATIO = 2


class Layout(NamedTuple):
    """What the cache holds of a prompt. Each place is a count of its leading entries."""

    reach: int = 0  # what this request reads from the cache
    anchor: int = 0  # what the next break leaves alone; 0 while none is in sight
    long: int = 0  # what lies in a long-lived entry, which this request leaves whole
    broke: bool = False  # `reach` ends before the last request did, so it takes a breakpoint to find
    is_cut: bool = False  # finished steps will be shortened, at the latest after a pause


def breakpoints(prompt: Prompt, provider: Provider, outlook: Outlook, layout: Layout) -> dict[int, int]:
    """Each entry whose end should be cached, with the lifetime in seconds. The most valuable come first."""
    if not provider.takes_breakpoints:
        return {}
    entries = prompt.entries
    system = _system_end(entries)
    end = _end_of(entries, outlook.reads_messages)
    long = _long_lived(entries, provider, outlook, layout, system, end)

    ends = [layout.reach] if layout.broke else []
    if provider.turns_cache_on and (provider.marks_end or end < len(entries)):
        ends.insert(0, end)
    if end or not provider.marks_end:
        ends += [long, layout.anchor]
    places = [each - 1 for each in ends if each > system]

    opening_is_long = long > 0 or outlasting_pays(provider, max(outlook.pauses, outlook.opening_pauses))
    if provider.marks_opening:
        places += [OPENING] if outlook.is_known_agent or opening_is_long else []
    elif provider.marks_end:
        places += [OPENING] if outlook.reads_opening else [TOOLS] if outlook.reads_tools and prompt.offers else []
    elif opening_is_long:
        places.append(OPENING)

    def lifetime(place: int) -> int:
        is_long = opening_is_long if place == OPENING else 0 <= place < long
        return provider.long_lifetime if is_long and provider.long_lifetime else provider.lifetime

    # A short prompt goes on as it came. The anchor is only set once a prompt is long.
    anchors = (layout.anchor - 1, layout.reach - 1) if layout.anchor or layout.broke else ()
    return {
        place: lifetime(place)
        for place in places
        if (place >= 0 and place in anchors) or _is_large_enough(prompt, place, system, provider)
    }


def long_end(prompt: Prompt, provider: Provider) -> int:
    """How many leading entries its breakpoints keep for longer than the client would: the next `Layout.long`."""
    places = [place for place, seconds in prompt.breakpoints.items() if seconds > provider.lifetime > 0]
    return max(max(places) + 1, _system_end(prompt.entries)) if places else 0


def long_tokens(prompt: Prompt, provider: Provider) -> int:
    """The same in tokens, with the tools."""
    if not any(seconds > provider.lifetime > 0 for seconds in prompt.breakpoints.values()):
        return 0
    return Prompt(prompt.entries[: long_end(prompt, provider)], prompt.offers).tokens


def _system_end(entries: Sequence[Entry]) -> int:
    return len(list(takewhile(lambda entry: entry.message.role is Role.SYSTEM, entries)))


def _long_lived(
    entries: Sequence[Entry], provider: Provider, outlook: Outlook, layout: Layout, system: int, end: int
) -> int:
    """An entry that is long-lived stays so, which costs nothing.

    A new one is written only straight after another, or on a miss: whether it would lengthen the life of a short-lived
    entry before it is not documented. Steps that a pause would cut anyway gain nothing by outlasting it.
    """
    if not provider.long_lifetime:
        return 0
    passing = len(entries) - end if end else 0  # the last request had as many, which were not cached
    if layout.reach - passing > max(layout.long, system):
        return layout.long
    staying = _share_that_stays(entries[max(layout.anchor, system) : end]) if layout.is_cut else 1
    if outlasting_pays(provider, outlook.pauses * staying):
        return max(end, layout.long)
    return max(layout.anchor, layout.long) if outlasting_pays(provider, outlook.pauses) else layout.long


def _share_that_stays(entries: Sequence[Entry]) -> float:
    """Cuts go to calls and results."""
    sizes = [(entry.message.tokens, entry.message.role is Role.RESULT or entry.message.calls) for entry in entries]
    return 1 - sum(tokens for tokens, is_work in sizes if is_work) / max(sum(tokens for tokens, _ in sizes), 1)


def _end_of(entries: Sequence[Entry], messages: int) -> int:
    """How many entries stand for the client's first `messages`."""
    end = len(entries) if messages else 0
    for index in reversed(range(end)):
        if (source := entries[index].source) is not None:
            if source < messages:
                break
            end = index
    return end


def _is_large_enough(prompt: Prompt, place: int, system: int, provider: Provider) -> bool:
    lacking = provider.least_tokens / (MOST_TOKEN_RATIO if provider.rule == "marks" else 1)
    lacking -= sum(offer.tool.tokens for offer in prompt.offers)
    for entry in prompt.entries[: system if place == OPENING else max(place + 1, 0)]:
        if lacking <= 0:
            break
        lacking -= entry.message.tokens
    return lacking <= 0

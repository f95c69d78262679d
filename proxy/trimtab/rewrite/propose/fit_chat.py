"""Fits a plain chat. Retrieved context goes first, then the oldest exchanges; the newest turns are the last to go."""

from trimtab.conversation.model import Role
from trimtab.conversation.steps import Kind
from trimtab.rewrite.draft.collapse import collapse_exchanges, exchange_starts, recap_tokens, restate
from trimtab.rewrite.draft.recap_contents import recap_of
from trimtab.rewrite.draft.requests import NO_ROOM, USEFUL_CUT_TOKENS, cut_requests, drop_attached, drop_retrieved
from trimtab.rewrite.edits import Annotate
from trimtab.rewrite.facts import Facts, Proposal, Proposer, Stage, required
from trimtab.rewrite.view import Slot, View
from trimtab.rewrite.write.chat_recap import ChatRecap, size_of
from trimtab.rewrite.write.marks import CUT_MARK_TOKENS

WHOLE_EXCHANGES = 2
# Higher than a run's, since a person refers to recent answers and no tool brings them back. In chats of 48 turns in
# 2,048 and 4,096 tokens, 0.55 showed an eighth fewer of them, with an eighth fewer breaks.
LOW_WATERMARK, HIGH_WATERMARK = 0.7, 0.9
# A message with more than this share of the limit is a paste: it may be cut, where others stay whole or go whole.
PASTE_SHARE = 0.25


def _past(share: float, resort: Proposer) -> Proposer:
    """Past this share of the room. Until its first answer, a request without tools may as well be an agent's."""
    return lambda view, facts: (
        resort(view, facts) if view.step and view.tokens + facts.wanted > _watermark(share, view, facts) else None
    )


def _before_refusal(resort: Proposer) -> Proposer:
    return lambda view, facts: resort(view, facts) if facts.limits.hard and view.tokens > facts.limits.hard else None


def _cut_oversized_request(view: View, facts: Facts) -> Proposal | None:
    """Cuts a request that could never be whole, far enough to leave the last exchanges in, if they are short."""
    starts, system, hard = exchange_starts(view), _system_tokens(view), facts.limits.hard
    if hard is None or system + view.request_tokens + CUT_MARK_TOKENS <= hard:
        return None
    recent = view.slots[starts[-WHOLE_EXCHANGES - 1] if len(starts) > WHOLE_EXCHANGES else 0 :]
    earlier = sum(slot.tokens for slot in recent if slot.kind is not Kind.SYSTEM) - view.request_tokens
    room = (facts.limits.beside(system, 0) or 0) - system
    room -= min(earlier + USEFUL_CUT_TOKENS, room // 3)
    return cut_requests(_requests(view, newest=True), view.request_tokens - room, CUT_MARK_TOKENS, view, facts)


def _drop_old_passages(view: View, facts: Facts) -> Proposal | None:
    """What was brought back for old questions is no reason to lose an exchange, and the cache breaks anyway."""
    end = max(exchange_starts(view), default=0)
    return required("window", NO_ROOM, "overflow", (Annotate(i) for i in range(end) if view.slots[i].annotation))


def _collapse_oldest(view: View, facts: Facts) -> Proposal | None:
    """Whole exchanges go until the prompt is down to the low watermark, or cutting a paste would bring it there."""
    excess, first = view.tokens + facts.wanted - _watermark(LOW_WATERMARK, view, facts), 0
    for start in exchange_starts(view)[:-WHOLE_EXCHANGES]:
        exchange = [slot for slot in view.slots[first:start] if slot.kind is not Kind.SYSTEM]
        if excess <= sum(slot.own_tokens - USEFUL_CUT_TOKENS for slot in exchange if _is_paste(slot, facts)):
            break
        excess, first = excess - sum(slot.own_tokens for slot in exchange), start
    return required("window", NO_ROOM, "overflow", collapse_exchanges(first, view, facts) if first else [])


def _cut_oldest_paste(view: View, facts: Facts) -> Proposal | None:
    """In the oldest exchange, unless that is one of those that stay whole."""
    starts, excess = exchange_starts(view), view.tokens + facts.wanted - _watermark(LOW_WATERMARK, view, facts)
    oldest = range(starts[0] if len(starts) > WHOLE_EXCHANGES else 0)
    pastes = [index for index in oldest if _is_paste(view.slots[index], facts)]
    return cut_requests(pastes[:1], excess, USEFUL_CUT_TOKENS, view, facts)


def _cut_earlier_pastes(view: View, facts: Facts) -> Proposal | None:
    pastes = [index for index in _requests(view, newest=False) if _is_paste(view.slots[index], facts)]
    excess = view.tokens + facts.wanted - _watermark(HIGH_WATERMARK, view, facts)
    return cut_requests(pastes, excess, USEFUL_CUT_TOKENS, view, facts)


def _keep_exchanges(count: int) -> Proposer:
    """Collapses all but the newest question and `count` exchanges before it."""

    def resort(view: View, facts: Facts) -> Proposal | None:
        starts = exchange_starts(view)
        edits = collapse_exchanges(starts[-count - 1], view, facts) if len(starts) > count else []
        return required("window", NO_ROOM, "overflow", edits)

    return resort


def _drop_opening(view: View, facts: Facts) -> Proposal | None:
    """From the recap, which keeps what the user stated."""
    recap = recap_of(view, facts)
    least = size_of(recap.statements()) if isinstance(recap, ChatRecap) else 0
    return _shrink_recap(facts.limit(view) or 0, least, view, facts)


def _shrink_recap(limit: int, least: int, view: View, facts: Facts) -> Proposal | None:
    room = max(recap_tokens(view) - (view.tokens - limit) - 2 * CUT_MARK_TOKENS, least)
    return required("window", NO_ROOM, "overflow", restate(room, view, facts))


def _cut_request(view: View, facts: Facts) -> Proposal | None:
    """A chat's only message is never cut: its sender should hear that it does not fit."""
    newest = _requests(view, newest=True)
    if not view.step and len(newest) < 2:
        return None
    limit = facts.limits.of_window(view.tokens - sum(view.slots[index].own_tokens for index in newest)) or 0
    return cut_requests(newest, view.tokens - limit, CUT_MARK_TOKENS, view, facts)


def _requests(view: View, newest: bool) -> list[int]:
    """The user's messages: those of the newest step, or all the others."""
    said = ((index, slot) for index, slot in enumerate(view.slots) if slot.original.role is Role.USER)
    return [index for index, slot in said if (slot.step == view.step) == newest]


def _is_paste(slot: Slot, facts: Facts) -> bool:
    least = max(PASTE_SHARE * (facts.limits.beside(0, 0) or 0), USEFUL_CUT_TOKENS)
    return slot.original.role is Role.USER and slot.own_tokens > least


def _system_tokens(view: View) -> int:
    return sum(slot.tokens for slot in view.slots if slot.kind is Kind.SYSTEM)


def _watermark(share: float, view: View, facts: Facts) -> int:
    fixed, limit = view.request_tokens + _system_tokens(view) + recap_tokens(view), facts.limit(view) or 0
    return min(limit, fixed + int(share * (limit - fixed)))


_FIRST: tuple[Stage, ...] = (
    ("cut", _past(1, lambda view, facts: drop_retrieved(_requests(view, newest=False), view, facts))),
    ("window", _past(HIGH_WATERMARK, _drop_old_passages)),
    ("window", _past(HIGH_WATERMARK, _collapse_oldest)),
    ("cut", _past(HIGH_WATERMARK, _cut_oldest_paste)),
)
TO_MAKE_ROOM: tuple[Stage, ...] = (*_FIRST, ("cut", _past(1, _cut_earlier_pastes)))
TO_FIT: tuple[Stage, ...] = (
    ("cut", _past(1, _cut_oversized_request)),
    *_FIRST,
    ("window", _past(1, lambda view, facts: drop_attached(_requests(view, newest=False), view))),
    ("cut", _past(1, _cut_earlier_pastes)),
    *[
        ("window", _past(1, resort))
        for count in (WHOLE_EXCHANGES, 1, 0)
        for resort in (_keep_exchanges(count), _drop_opening)
    ],
    ("notes", _past(1, lambda view, facts: drop_attached(_requests(view, newest=True), view))),
    ("window", _before_refusal(lambda view, facts: _shrink_recap(facts.limits.hard or 0, 0, view, facts))),
    ("cut", _before_refusal(_cut_request)),
)

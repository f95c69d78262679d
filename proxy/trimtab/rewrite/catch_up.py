"""Brings a view up to the step before the newest, where the journal lacks steps or there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from trimtab.rewrite.anchor import send
from trimtab.rewrite.decide import Decided, arrive, take_step
from trimtab.rewrite.edits import Change, Note, SetTools
from trimtab.rewrite.facts import Balance, Facts
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.view import View


def take_as_they_came(decided: Decided, ends: Sequence[int], facts: Facts) -> Balance:
    """For steps that went upstream untouched. Gives what they add to the bill."""
    bill = Balance()
    for end in ends:
        arrive(decided, end, facts)
        if not decided.view.step:
            decided.make(Change((SetTools(facts.conversation.toolset.digest),)), facts)
        bill = _billed(bill, decided.view, facts)
        decided.make(Change((send(decided.view, facts, with_anchor=False),)), facts)
    return bill


def decide_each(decided: Decided, ends: Sequence[int], facts: Facts, notes: Mapping[int, tuple[Note, ...]]) -> Balance:
    """Decides them one by one with no pause between, which is the best guess at what a worker did that saw them.

    `notes` are by step. Gives what the steps add to the bill.
    """
    bill, superseded = Balance(), facts.conversation.superseded
    # The provider skips what its own summary stands for, so nothing there is worth an edit or takes any room.
    uncompacted = structs.replace(facts.policy, results=structs.replace(facts.policy.results, compact="off"))
    skipped = replace(facts, policy=uncompacted, limits=Limits(), must_extend=True)
    for end in ends:
        balance = Balance(facts.balance.direct + bill.direct, facts.balance.sent + bill.sent)
        then = replace(facts, balance=balance, notes=notes.get(decided.view.step + 1, ()))
        take_step(decided, end, skipped if end <= superseded.stop else then)
        bill = _billed(bill, decided.view, facts)
        decided.make(Change((send(decided.view, facts),)), facts)
    return bill


def _billed(bill: Balance, view: View, facts: Facts) -> Balance:
    provider = facts.provider
    direct, sent = (
        provider.bill(view.received, view.sent.received),
        provider.bill(view.tokens, view.cached_tokens(provider)),
    )
    return Balance(bill.direct + direct, bill.sent + sent)

"""Decides the newest step, and again with what only the store or a model can add once steps have been collapsed."""

from dataclasses import replace

from trimtab.engine.offload import computed
from trimtab.engine.setting import Setting
from trimtab.rewrite.decide import Decided, decide
from trimtab.rewrite.draft.recap_contents import recap_of
from trimtab.rewrite.edits import Enrich
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import View


async def decide_with_recap(before: View, facts: Facts, setting: Setting, caught_up: bool) -> Decided:
    """`caught_up`: the steps before were worked out only now, with no such help."""
    chain, limit = setting.chain, facts.limits.soft
    chars = setting.chars_between(chain.newest - 1, chain.newest)
    decided = await computed(lambda: decide(before, chain.ends[-1], facts), chars)
    view, known = decided.view, decided.view.enriched
    has_collapsed = len(view.collapsed) > len(before.collapsed)
    if not view.collapsed or not (has_collapsed or caught_up or facts.deleted_notes):
        return decided

    # A note may have been passed over because the prompt showed it, in a message that has now gone.
    notes, staying = facts.notes, [note for note in view.notes if note in before.notes]
    if view.request and len(staying) < len(before.notes):
        notes = await setting.notes.select(chain, view.request, view, staying, limit)
    task_state = tuple(
        each for each in await setting.notes.task_state(chain, view) if each.id not in facts.deleted_notes
    )
    enrichment = Enrich(task_state, known.summary, known.summarised_until)
    if facts.policy.history.summary == "model":
        recap = await computed(lambda: recap_of(view, facts))
        if summary := await setting.side_calls.summary(recap, limit):
            enrichment = Enrich(task_state, summary, recap.span.stop)
    if (notes, enrichment) == (facts.notes, known):
        return decided
    return await computed(
        lambda: decide(before, chain.ends[-1], replace(facts, notes=notes, enrichment=enrichment)), chars
    )

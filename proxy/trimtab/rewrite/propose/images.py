"""Removes old screenshots from results, at the same price as old text."""

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.context_tools.definitions import cut_adds_tools
from trimtab.rewrite.edits import Change, DropImages
from trimtab.rewrite.facts import Estimate, Facts, Need, Proposal
from trimtab.rewrite.view import Slot, View
from trimtab.rewrite.write.marks import citing

KEEP_IMAGES = 3
# Past this many, a request nears the providers' limits on its size and on the number of its images, whatever it costs.
MOST_IMAGES = 20
MARK_TOKENS = 16


def drop_old_images(view: View, facts: Facts) -> Proposal | None:
    policy, slots = facts.policy.results, view.slots
    if policy.keep_images == "off" or (policy.keep_images == "auto" and policy.keep_last == "off"):
        return None
    if not view.has_media or not (view.request or any(slots[index].original.media for index in view.arrived)):
        return None
    keep, savings, newer = KEEP_IMAGES if policy.keep_images == "auto" else policy.keep_images, {}, 0
    for index, slot in reversed([pair for pair in enumerate(slots) if pair[1].original.media]):
        if slot.kind is Kind.RESULT and not (slot.original.fixed_media or rules.is_protected(slot, facts)):
            if newer >= keep and slot.step < view.step:
                savings[index] = slot.original.tokens_of_media - MARK_TOKENS
            newer += slot.original.media
    limit, estimate = facts.limit(view), Estimate(savings, adds_tools=cut_adds_tools(view, facts))
    forced = newer > keep + MOST_IMAGES or (limit is not None and view.tokens > limit)
    quote = None if forced or facts.breaks_always else facts.quote(estimate, view)
    if not savings or not (forced or facts.breaks_always or quote):
        return None
    savings = {index: saving for index, saving in sorted(savings.items()) if not quote or index >= quote.start}
    edits = tuple(DropImages(index, _mark(slots[index], facts)) for index in savings)
    change = Change(edits, "clear", "newer images have followed it", "clear")
    return Proposal(change, Need.REQUIRED if forced else Need.SAVING, estimate._replace(savings=savings))


def _mark(slot: Slot, facts: Facts) -> str:
    count, cited = slot.original.media, citing(facts.shown_ref(slot.ref), ", ")
    return f"[{count} old {'image' if count == 1 else 'images'} removed{cited}. Don't guess what was shown]"

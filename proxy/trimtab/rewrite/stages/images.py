"""Removes old screenshots from results, under the same rules for breaks as old text."""

from dataclasses import replace

from msgspec import structs

from trimtab.conversation.steps import Kind
from trimtab.rewrite.cost import best_break
from trimtab.rewrite.state import Slot
from trimtab.rewrite.step import Step

KEEP_IMAGES = 3
# Past this many, a request nears the providers' limits on its size and on the number of its images, whatever it costs.
MOST_IMAGES = 20


class DropImages:
    name = "images"

    def apply(self, step: Step) -> None:
        state, settings, policy = step.state, step.settings, step.settings.policy.results
        if not any(step.conversation.messages[part.index].media for part in step.parts) and not step.request:
            return
        if policy.keep_images == "off" or (policy.keep_images == "auto" and policy.keep_last == "off"):
            return
        keep = KEEP_IMAGES if policy.keep_images == "auto" else policy.keep_images
        old, newer = {}, 0
        for index in reversed(range(len(state.slots))):
            slot = state.slots[index]
            if slot.original.media and _may_lose_images(slot):
                if newer >= keep and slot.step < state.step:
                    old[index] = _without_images(slot)
                newer += slot.original.media
        if not old:
            return
        state.anchor = state.anchor or state.start_of_step(min(old))
        limit = step.limit
        forced = newer > keep + MOST_IMAGES or (limit is not None and state.tokens > limit)
        start: int | None = 0 if forced or (state.report.may_break and settings.breaks_always) else None
        if start is None and state.report.may_break:
            start = best_break(state, {i: state.slots[i].tokens - old[i].tokens for i in old}, settings, False)
        for index in sorted(index for index in old if start is not None and index >= start):
            saved = state.slots[index].tokens - old[index].tokens
            state.put(index, old[index], "clear")
            state.record("clear", old[index].ref, "newer images have followed it", saved)


def _may_lose_images(slot: Slot) -> bool:
    return slot.kind is Kind.RESULT and not (slot.entry.drop_media or slot.never_clear or slot.original.fixed_media)


def _without_images(slot: Slot) -> Slot:
    """The mark shows no reference, since a recall gives back only text."""
    count = slot.original.media
    mark = f"[{count} old {'image' if count == 1 else 'images'} removed. Don't guess what was shown]"
    bare = replace(slot.original, media=0, media_tokens=0, images=())
    entry, lasting = slot.entry._replace(drop_media=True), (*slot.lasting, mark)
    return structs.replace(slot, entry=entry, original=bare, lasting=lasting).shown_as(
        slot.body, slot.form, slot.points_at
    )

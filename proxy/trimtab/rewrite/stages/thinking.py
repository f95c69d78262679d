"""Drops, for good, the signed thinking that a break has made invalid."""

from msgspec import structs

from trimtab.rewrite.step import Step


class DropThinking:
    name = "thinking"

    def apply(self, step: Step) -> None:
        state = step.state
        if not state.signed or not (step.choice.drop_thinking or (state.is_bound and state.report.breaks)):
            return
        dropped = 0
        for index in range(0 if step.choice.drop_thinking else state.intact, len(state.slots)):
            slot = state.slots[index]
            if slot.shows_thinking:
                state.put(index, structs.replace(slot, entry=slot.entry._replace(drop_thinking=True)), "thinking")
                dropped += 1
        if dropped:
            state.report.dropped_thinking += dropped
            state.record("thinking", f"{dropped} turns", "the prompt that it was bound to has changed", 0)

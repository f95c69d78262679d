"""Marks the rules and the people's words in new results, so that no later cut removes them."""

from typing import NamedTuple

from msgspec import structs

from trimtab.conversation.model import digest_of
from trimtab.conversation.steps import Kind
from trimtab.rewrite.instructions import is_instruction, tagged_instructions
from trimtab.rewrite.step import Step


class _Memo(NamedTuple):
    kept: frozenset[bytes] = frozenset()  # digests, since a reminder that ends every result needs to stay only once
    collapsed: int = 0  # how many steps the recap stood for then: a later collapse may take the one copy


class KeepInstructions:
    name = "instructions"

    def apply(self, step: Step) -> None:
        state, more = step.state, step.settings.policy.results.instructions
        for index in range(len(state.slots) - len(step.parts), len(state.slots)):
            slot = state.slots[index]
            if slot.kind is not Kind.RESULT or not slot.body:
                continue
            whole = is_instruction(slot.call, slot.body, more)
            if not (texts := [slot.body] if whole else tagged_instructions(slot.body)):
                continue
            # The same answer to another question is another answer.
            source = slot.call.arguments if whole and slot.call else ""
            kept, collapsed = state.memo(_Memo)
            kept = kept if collapsed == state.recap.steps else frozenset()
            if new := {digest: text for text in texts if (digest := digest_of(source, text)) not in kept}:
                state.update_memo(_Memo, kept=kept.union(new), collapsed=state.recap.steps)
                lasting = () if whole else tuple(new.values())
                kept_slot = structs.replace(slot, never_clear=slot.never_clear or whole, is_instruction=whole)
                state.put(index, structs.replace(kept_slot, lasting=lasting), "")

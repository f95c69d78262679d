"""Protects the rules and the people's words in new results, so that no later cut removes them."""

from trimtab.conversation.model import digest_of
from trimtab.conversation.steps import Kind
from trimtab.rewrite.edits import Keep
from trimtab.rewrite.facts import Facts, Proposal, required
from trimtab.rewrite.instructions import is_instruction, tagged_instructions
from trimtab.rewrite.view import View


def keep_instructions(view: View, facts: Facts) -> Proposal | None:
    """A reminder that ends every result needs to stay only once."""
    edits = list[Keep]()
    for index in view.arrived:
        slot = view.slots[index]
        if slot.kind is not Kind.RESULT or not slot.output:
            continue
        whole = is_instruction(slot.call, slot.output, facts.policy.results.instructions)
        # The same answer to another question is another answer.
        source = slot.call.arguments if whole and slot.call else ""
        texts = {
            digest_of(source, text): text for text in ([slot.output] if whole else tagged_instructions(slot.output))
        }
        kept = {digest for edit in edits for digest in edit.digests} if texts else set()
        if new := {digest: text for digest, text in texts.items() if digest not in view.kept and digest not in kept}:
            edits.append(Keep(index, tuple(new), () if whole else tuple(new.values())))
    return required("instructions", "", "", edits)

"""Shortens the user's messages in a prompt that does not fit, for chats and agents alike."""

from collections.abc import Iterable, Sequence

from trimtab.conversation.asking import own_words
from trimtab.conversation.spans import is_question, sentences
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite import rules
from trimtab.rewrite.edits import Annotate, Attach, Cut, Edit
from trimtab.rewrite.facts import Facts, Proposal, required
from trimtab.rewrite.view import View
from trimtab.rewrite.write.pastes import cut_by_question, without_retrieved
from trimtab.rewrite.write.recap import fair_share

# A floor, not a tuning: a few lines on each side of a mark.
USEFUL_CUT_TOKENS = 160
NO_ROOM = "the prompt would not fit"
TOO_LARGE = "too large for the window"


def drop_retrieved(requests: Iterable[int], view: View, facts: Facts) -> Proposal | None:
    """Takes the retrieved context out of the messages in these slots."""
    edits = []
    for index in requests:
        slot = view.slots[index]
        if slot.kind is not Kind.RESULT and rules.may_reword(slot):
            typed = without_retrieved(slot.output, facts.shown_ref(slot.ref))
            if typed != slot.output and (edit := Cut(index, *slot.worded(typed), True)).tokens < slot.own_tokens:
                edits.append(edit)
    return required("cut", "retrieved for an earlier question", "overflow", edits)


def drop_attached(indices: Sequence[int], view: View) -> Proposal | None:
    """Takes the notes, and the passages that were brought back, off the messages in these slots."""
    slots = {index: view.slots[index] for index in indices if rules.may_reword(view.slots[index])}
    notes: list[Edit] = [Attach(index) for index, slot in slots.items() if slot.notes]
    edits = [*notes, *(Annotate(index) for index, slot in slots.items() if slot.annotation)]
    stage, what = ("notes", "its notes") if notes else ("window", "what was brought back")
    return required(stage, f"no room for {what}", "overflow", edits)


def cut_requests(requests: Sequence[int], excess: int, least: int, view: View, facts: Facts) -> Proposal | None:
    """Saves `excess` tokens on the longest of these messages, keeping what bears on the latest questions."""
    sizes = {index: count_tokens(view.slots[index].body) for index in requests if rules.may_reword(view.slots[index])}
    cap = max(fair_share(list(sizes.values()), sum(sizes.values()) - excess - 2 * len(sizes)), least)
    questions, edits = _latest_questions(view), []
    for index in (index for index, size in sizes.items() if size > cap):
        slot = view.slots[index]
        edit = Cut(index, *slot.worded(cut_by_question(slot.output, questions, cap, facts.shown_ref(slot.ref))))
        edits += [edit] if edit.tokens < slot.own_tokens else []
    return required("cut", TOO_LARGE, "overflow", edits)


def _latest_questions(view: View) -> list[str]:
    """The user's own words in the last two messages, the newest first. A paste is often announced a message ahead."""
    said = [slot.original.text for slot in view.slots if slot.kind in (Kind.TASK, Kind.REQUEST)]
    questions = []
    for text in said[:-3:-1]:
        ends = [sentences(words) for words in own_words(text)]
        # A paste's first or last passage holds some of the pasted text too, so single sentences are tried first.
        asked = [sentence for end in ends for sentence in end if is_question(sentence)][-3:]
        outer = [sentence for end in ends[:1] for sentence in end[:1]] + [s for end in ends[-1:] for s in end[-1:]]
        questions += [*asked, *outer, *map(" ".join, ends)]
    return list(dict.fromkeys(questions))

"""Ways to shorten the user's messages in a prompt that does not fit, for chats and agents alike."""

from collections.abc import Sequence

from msgspec import structs

from trimtab.conversation.asking import own_words
from trimtab.conversation.spans import is_question, sentences
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.context_tools.definitions import note_cut
from trimtab.rewrite.state import FoldState, Form
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.pastes import cut_by_question, without_retrieved
from trimtab.rewrite.write.recap import fair_share

# A floor, not a tuning: a few lines on each side of a mark.
USEFUL_CUT_TOKENS = 160
REASON = "the prompt would not fit"


def drop_retrieved(step: Step, requests: Sequence[int]) -> None:
    """Takes the retrieved context out of the messages in these slots."""
    state = step.state
    for index in requests:
        slot = state.slots[index]
        if slot.kind is Kind.RESULT or not slot.original.text:
            continue
        typed = slot.shown_as(without_retrieved(slot.compacted, state.shown_ref(slot.ref)), Form.CUT)
        if typed.tokens < slot.tokens:
            state.put(index, structs.replace(typed, compacted=typed.body), "overflow")
            state.record("cut", slot.ref, "retrieved for an earlier question", slot.tokens - typed.tokens)
            note_cut(state, step.conversation, step.settings, "overflow")


def drop_attached(step: Step, indices: Sequence[int]) -> None:
    """Takes the notes, and the passages that were brought back, off the messages in these slots."""
    state = step.state
    for index in indices:
        if (slot := state.slots[index]).notes or slot.passages:
            state.put(index, slot.bringing_back("").attaching((), slot.recap), "overflow")
            stage, what = ("notes", "its notes") if slot.notes else ("window", "what was brought back")
            state.record(stage, slot.ref, f"no room for {what}", slot.tokens - state.slots[index].tokens)


def cut_requests(step: Step, requests: Sequence[int], excess: int, least: int) -> None:
    """Saves `excess` tokens on the longest of these messages, keeping what bears on the latest questions."""
    state, questions = step.state, latest_questions(step.state)
    sizes = {index: count_tokens(state.slots[index].body) for index in requests}
    cap = max(fair_share(list(sizes.values()), sum(sizes.values()) - excess - 2 * len(sizes)), least)
    for index, size in sizes.items():
        if size > cap:
            slot = state.slots[index]
            text = cut_by_question(slot.compacted, questions, cap, state.shown_ref(slot.ref))
            if (shorter := slot.shown_as(text, Form.CUT)).tokens < slot.tokens:
                state.put(index, shorter, "overflow")
                state.record("cut", slot.ref, "too large for the window", slot.tokens - shorter.tokens)
                note_cut(state, step.conversation, step.settings, "overflow")


def latest_questions(state: FoldState) -> list[str]:
    """The user's own words in the last two messages, the newest first. A paste is often announced a message ahead."""
    said = [slot.original.text for slot in state.slots if slot.kind in (Kind.TASK, Kind.REQUEST)]
    questions = []
    for text in said[:-3:-1]:
        ends = [sentences(words) for words in own_words(text)]
        # A paste's first or last passage holds some of the pasted text too, so single sentences are tried first.
        asked = [sentence for end in ends for sentence in end if is_question(sentence)][-3:]
        outer = [sentence for end in ends[:1] for sentence in end[:1]] + [s for end in ends[-1:] for s in end[-1:]]
        questions += [*asked, *outer, *map(" ".join, ends)]
    return list(dict.fromkeys(questions))

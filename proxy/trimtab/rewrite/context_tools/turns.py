"""A turn in which the model called our tools joins the prompt with its answers. The client never has it."""

from msgspec import structs

from trimtab.conversation.model import Call, Conversation, Entry, Message, Role
from trimtab.conversation.steps import Kind
from trimtab.rewrite.choices import HiddenTurn, OwnCall
from trimtab.rewrite.compact.repeats import fingerprints
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.context_tools.recall import arguments_of, recall, ref_in
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.stages.compact import with_pointers
from trimtab.rewrite.stages.prune import find_tools
from trimtab.rewrite.state import FoldState, Slot
from trimtab.rewrite.write.marks import resolve

RECALL_TOKENS_WITHOUT_WINDOW = 60_000
# Folded steps come back in pages: all of a block at once can cost more than folding it saved.
STEPS_TOKENS = 8000
RECALL_SHARE = 0.6


def add_hidden_turn(
    state: FoldState, turn: HiddenTurn, limit: int | None, conversation: Conversation, settings: Settings
) -> None:
    room = RECALL_TOKENS_WITHOUT_WINDOW
    if limit is not None:
        room = max(int(RECALL_SHARE * (limit - state.fixed_tokens)), limit - state.tokens - 100)
    state.signed |= turn.signed
    state.report.may_break = not state.is_bound
    offered = len(state.offers)
    answers = [_answer(state, call, room // len(turn.calls), conversation, settings) for call in turn.calls]
    if not turn.wire:
        return
    calls = tuple(Call(call.name, call.arguments, call.id) for call in turn.calls)
    before, said = state.tokens, Message(Role.ASSISTANT, turn.text, calls, signature=b"signed" * turn.signed)
    state.append(Slot(Entry(said, wire=turn.wire), said.tokens, said, Kind.TURN, state.step, turn.text))
    for call, answer in zip(calls, answers, strict=True):
        result = Message(Role.RESULT, answer, call_id=call.id)
        ref = ref_in(arguments_of(call.arguments))
        ref = ref if resolve(ref, conversation.messages[: state.end]) else ""
        slot = Slot(Entry(result), result.tokens, result, Kind.RESULT, state.step, answer, ref, compacted=answer)
        # Text that an earlier recall still shows is pointed at, not held twice.
        slot = structs.replace(slot, refetched=True, prints=fingerprints(answer) if ref else frozenset())
        state.append(with_pointers(state, len(state.slots), slot))
    # The tools that a search found join after its answer.
    late = [
        offer if offer.after is None else offer._replace(after=len(state.slots) - 1) for offer in state.offers[offered:]
    ]
    state.offers = (*state.offers[:offered], *late)
    state.record("own_tools", ", ".join(call.name for call in calls), "answered here", before - state.tokens)


def _answer(state: FoldState, call: OwnCall, room: int, conversation: Conversation, settings: Settings) -> str:
    if call.answer is not None:
        return call.answer
    arguments = arguments_of(call.arguments)
    if job_of(call.name) == "find_tools":
        return find_tools(state, str(arguments.get("query", "")), conversation, settings)
    is_many_steps = "-" in ref_in(arguments)
    return recall(arguments, conversation.messages[: state.end], min(room, STEPS_TOKENS) if is_many_steps else room)

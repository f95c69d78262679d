"""Tells a plain chat from an agent's run. A chat may turn into a run, once; a run never turns into a chat."""

from trimtab.conversation.model import Entry, Role
from trimtab.conversation.steps import Kind, is_briefed_action, parts_of, step_ends
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.chat import Shape, is_chat
from trimtab.rewrite.stages.collapse import collapse_steps
from trimtab.rewrite.state import Form, Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.chat_recap import ChatRecap
from trimtab.rewrite.write.marks import middle_cut, ref_of
from trimtab.rewrite.write.recap import Quote, Recap

# An agent may ask a question or two before it acts. Later, one observation is likelier output that a person pasted.
EARLY_STEPS = 3
TASK_SHARE = 0.5


class DetectChat:
    name = "window"

    def apply(self, step: Step) -> None:
        state = step.state
        if not state.step:
            state.update_memo(Shape, is_chat=not step.conversation.toolset.tools)
        if not is_chat(state):
            return
        if _acts(step):
            state.update_memo(Shape, is_chat=False)
            _restore_task(step)
        elif any(part.kind is Kind.RESULT for part in step.parts):
            state.update_memo(Shape, observed_at=state.step)


def _acts(step: Step) -> bool:
    state, messages = step.state, [step.conversation.messages[part.index] for part in step.parts]
    if any(message.calls or message.role is Role.RESULT or message.indispensable for message in messages):
        return True
    if any(part.kind is Kind.RESULT for part in step.parts):
        return state.step <= EARLY_STEPS or state.memo(Shape).observed_at == state.step - 1
    return 0 < state.step <= EARLY_STEPS and is_briefed_action(step.conversation, messages[0])


def _restore_task(step: Step) -> None:
    """Gives a chat that became a run its opening back, as the task. That is one break, if the opening had gone."""
    state, recap = step.state, step.state.recap
    for index, slot in enumerate(state.slots):
        if slot.kind is Kind.TASK and slot.form is Form.CUT and _fits_as_task(step, slot.original.tokens):
            state.put(index, slot.shown_as(slot.compacted, Form.WHOLE), "window")
    if not isinstance(recap, ChatRecap):
        return
    end = step_ends(step.conversation.messages[: recap.span.stop])[0]
    tasks = [_task(step, part.index) for part in parts_of(step.conversation, 0, end) if part.kind is Kind.TASK]
    system = [slot for slot in state.slots if not slot.step]
    opening = sorted([*system, *tasks], key=lambda slot: slot.entry.source or 0)
    state.set_slots([*opening, *state.slots[len(system) :]], "window")
    state.opening_tokens += sum(slot.tokens for slot in tasks)
    rules = tuple(Quote(recap.ref, rule.text, count_tokens(rule.text)) for rule in recap.standing)
    state.recap = Recap(recap.ref, recap.span, recap.steps, rules, recap.instructions_dropped)
    # The question that carried the chat's recap goes too, or two user messages would stand in a row.
    host = next(slot for slot in state.slots if slot.recap)
    reason = "the chat became an agent's run"
    collapse_steps(state, host.step, step.limit, step.conversation, step.settings, "window", reason, keep_answer=False)


def _fits_as_task(step: Step, tokens: int) -> bool:
    """A paste that a chat went on from must not get the run refused."""
    return step.limits.wall is None or tokens <= TASK_SHARE * step.limits.wall


def _task(step: Step, index: int) -> Slot:
    message, ref = step.conversation.messages[index], ref_of(step.conversation.messages, index)
    slot = Slot(Entry(message, index), message.tokens, message, Kind.TASK, 0, message.text, ref, compacted=message.text)
    if _fits_as_task(step, message.tokens):
        return slot
    return slot.shown_as(middle_cut(message.text, (step.limit or 0) // 4, ""), Form.CUT)

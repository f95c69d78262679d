"""Writes what stands in a result's own place once it is cut. Every form says how the call ended."""

from typing import NamedTuple

from trimtab.conversation.model import Call, Message, Role
from trimtab.conversation.tokens import count_tokens
from trimtab.recognise.envelopes import unwrapped
from trimtab.rewrite.excerpt.lines import shown_by
from trimtab.rewrite.excerpt.select import Excerpt, excerpt
from trimtab.rewrite.write import marks
from trimtab.rewrite.write.allowance import WHOLE_CHARS, Allowance, Shown
from trimtab.rewrite.write.outcome import Outcome, outcome_of


class Result(NamedTuple):
    message: Message  # as the client sent it
    text: str  # the tool's output as it arrived in the prompt, with no pointers in it
    call: Call | None
    ref: str  # empty where no tool could fetch it


class Cleared(NamedTuple):
    text: str
    shows: set[str]  # the excerpt's lines and terms, to add to `Shown.visible` if this text is used
    discount: float  # the share of the saving to write off, for what the model may have to fetch again


def cleared_result(result: Result, allowance: Allowance, shown: Shown) -> Cleared:
    """A mark and an excerpt."""
    outcome = outcome_of(result.text, result.call, result.message.failed)
    lines, risk = kept_of(outcome, result.call, allowance, shown)
    return Cleared(_marked(result, outcome, lines), shown_by(lines), allowance.miss_weight * risk)


def bare_result(result: Result) -> str:
    """The shortest form: a mark, and the start of an error."""
    outcome = outcome_of(result.text, result.call, result.message.failed)
    return _marked(result, outcome, outcome.reason())


def cut_result(result: Result, tokens: int) -> str:
    """The result's start and end, in about `tokens`. They always show how the call ended."""
    text = marks.middle_cut(result.text, tokens, result.ref)
    if text == result.text:
        return text
    outcome = outcome_of(result.text, result.call, result.message.failed)
    reason = outcome.reason()
    has_status = not outcome.failed or unwrapped(text).ending == unwrapped(result.text).ending
    if has_status and all(line in text for line in reason.split("\n")):
        return text
    sign = reason or outcome.ending
    if (room := tokens - count_tokens(sign) - 4) < 2 * marks.CUT_MARK_TOKENS:
        return bare_result(result)
    return f"{sign}\n{marks.middle_cut(result.text, room, result.ref)}"


def kept_of(outcome: Outcome, call: Call | None, allowance: Allowance, shown: Shown) -> Excerpt:
    """What stays of a call's output."""
    output = outcome.output
    if len(output) <= WHOLE_CHARS and allowance.share:
        return Excerpt(output, 0.0)
    if not (chars := allowance.chars_for(output)):
        return Excerpt(outcome.reason(), 0.0)
    with_risk = allowance.miss_weight > 0
    return excerpt(output, chars, call, *shown, allowance.rating_factor, with_risk, outcome.verdicts)


def _marked(result: Result, outcome: Outcome, lines: str) -> str:
    mark = marks.cleared(result.call.name if result.call else "", outcome.ending, result.message.tokens, result.ref)
    if not lines.strip("…"):
        return mark
    if result.message.role is Role.USER:  # an observation, whose own wrapper is gone
        tag = marks.data_tag([lines])
        lines = f"<{tag}>{lines}</{tag}>"
    return f"{mark}\n{lines}"

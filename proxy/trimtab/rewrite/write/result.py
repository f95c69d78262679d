"""Writes what stands in a result's own place once it is cut. Every form says how the call ended."""

from typing import NamedTuple

from trimtab.conversation.model import Call, Message
from trimtab.rewrite.excerpt.lines import shown_by
from trimtab.rewrite.excerpt.select import excerpt
from trimtab.rewrite.write import marks
from trimtab.rewrite.write.allowance import Allowance, Shown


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
    if not (chars := allowance.chars_for(result.text)):
        return Cleared(bare_result(result), set(), 0.0)
    lines, risk = excerpt(
        result.text, chars, result.call, shown.visible, shown.spoken, allowance.rating_factor, allowance.miss_weight > 0
    )
    return Cleared(_marked(result, lines), shown_by(lines), allowance.miss_weight * risk)


def bare_result(result: Result) -> str:
    """The shortest form: a mark with no excerpt."""
    return _marked(result, "")


def cut_result(result: Result, tokens: int) -> str:
    """The result's start and end, in about `tokens`."""
    return marks.middle_cut(result.text, tokens, result.ref)


def _marked(result: Result, lines: str) -> str:
    return marks.cleared(result.call.name if result.call else "", result.message.tokens, result.ref, lines)

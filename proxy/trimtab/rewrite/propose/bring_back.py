"""Attaches to a new question the passages that match it and have left the prompt, where no tool could fetch them.

They end the prompt, so they break no cache.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from trimtab.conversation.asking import is_brief, question_in
from trimtab.conversation.model import Conversation, Message, Role
from trimtab.conversation.passage_index import Passage, PassageIndex
from trimtab.conversation.retrieved import retrieved_spans
from trimtab.conversation.spans import Span, passage_spans
from trimtab.conversation.statements import answer_tokens
from trimtab.conversation.steps import Kind, parts_of
from trimtab.conversation.tokens import count_tokens, head_within
from trimtab.rewrite.edits import Annotate
from trimtab.rewrite.facts import Facts, Proposal, wish
from trimtab.rewrite.relevance import relevant_passages
from trimtab.rewrite.view import Form, View
from trimtab.rewrite.write import marks

# Allowances, not measured. What one question may bring back: a share of the limit, and a cap for large windows.
ROOM_SHARE = 0.2
MOST_TOKENS = 800
NOD_TOKENS = 8  # an answer this short only acknowledges
ANSWER_TOKENS = 16  # of an answer that is shown only so that its question does not look open


class _Indexes(NamedTuple):
    by_user: PassageIndex = PassageIndex()
    others: PassageIndex = PassageIndex()
    indexed: int = 0  # how many messages


def room_wanted(view: View, facts: Facts) -> int:
    """The tokens that the passages would take, if the prompt may have to make room for them.

    A long message brings its own context, so what it matches never takes the place of a recent answer.
    """
    if not is_brief(view.request):
        return 0
    limit, allowance = facts.limit(view), _allowance(view, facts)
    passages = _passages(view, facts, allowance) if limit is not None and view.tokens + allowance + 2 > limit else []
    return count_tokens(_transcript(passages, facts.conversation.messages)) + 2 if passages else 0


def bring_back(view: View, facts: Facts) -> Proposal | None:
    limit, room = facts.limit(view), _allowance(view, facts)
    passages = _passages(view, facts, room if limit is None else min(room, limit - view.tokens - 2))
    asking = [index for index in view.arrived if view.slots[index].original.role is Role.USER] if passages else []
    text, quotes = _transcript(passages, facts.conversation.messages), tuple(each.message for each in passages)
    edits = [Annotate(index, text, quotes) for index in asking[-1:]]
    return wish("window", "earlier passages that match this message", "window", edits)


def _allowance(view: View, facts: Facts) -> int:
    return min(int(ROOM_SHARE * (facts.limit(view) or 10**9)), MOST_TOKENS)


def _indexed(view: View, conversation: Conversation) -> _Indexes:
    """Indexes what is new, up to the model's newest turn."""
    by_user, others, start = known = view.memo(_Indexes)
    end = 1 + next(i for i in reversed(range(view.end)) if conversation.messages[i].role is Role.ASSISTANT)
    if end > start:
        sides: tuple[list[tuple[Passage, str]], ...] = ([], [])
        for passage, text in _split(conversation, start, end):
            sides[passage.is_data or conversation.messages[passage.message].role is not Role.USER].append(
                (passage, text)
            )
        view.remember(known := _Indexes(by_user.extended(sides[0]), others.extended(sides[1]), end))
    return known


def _split(conversation: Conversation, start: int, end: int) -> Iterator[tuple[Passage, str]]:
    # The turn before `start` tells whether a message is an observation, and `parts_of` takes 0 for the opening.
    parts = parts_of(conversation, start - 1, end)[1:] if start > 1 else parts_of(conversation, 1, end)
    for part in parts if start else [*parts_of(conversation, 0, 1), *parts]:
        if part.kind is Kind.SYSTEM:
            continue
        text = conversation.messages[part.index].text
        data = [Span(0, len(text) - len(part.follow_up))] if part.kind is Kind.RESULT else retrieved_spans(text)
        edges = [0, *(edge for span in data for edge in span), len(text)]
        for place, (first, last) in enumerate(pairwise(edges)):
            for span in passage_spans(text[first:last]):
                passage = Passage(part.index, Span(first + span.start, first + span.end), is_data=place % 2 == 1)
                yield passage, passage.span.of(text)


def _passages(view: View, facts: Facts, room: int) -> list[Passage]:
    """The best matches for the newest question that fit in `room`."""
    messages = facts.conversation.messages
    if facts.conversation.toolset.tools or facts.policy.history.summary == "off" or not (view.step and view.has_cut):
        return []
    if not (question := question_in(view.request)):
        return []
    whole = {slot.entry.source for slot in view.slots if slot.form is Form.WHOLE and not slot.members}
    partial = "\n".join(slot.entry.message.text for slot in view.slots if slot.entry.edited)
    recap = "".join(slot.recap for slot in view.slots)

    def is_shown(passage: Passage) -> bool:
        """The recap quotes a user's line without its answer, which may be what is asked for."""
        if passage.message in whole:
            return True
        text = passage.span.of(messages[passage.message].text).strip()
        lacks_answer = text in recap and partial.count(text) == recap.count(text)
        return text in partial and not (lacks_answer and answer_tokens(messages, passage.message) > NOD_TOKENS)

    memo = _indexed(view, facts.conversation)
    chosen: list[Passage] = []
    for match in relevant_passages([memo.by_user, memo.others], messages, question, is_shown):
        for tokens in (room // 2, ANSWER_TOKENS) if match.wants_answer and not chosen else (ANSWER_TOKENS,):
            choice = _with_answer(match.passage, messages, tokens)
            if count_tokens(_transcript([*chosen, *choice], messages)) <= room:
                chosen += choice
                break
    return chosen


def _with_answer(passage: Passage, messages: Sequence[Message], tokens: int) -> list[Passage]:
    """A user's words come with the start of their answer, or they would read as an open question."""
    after = passage.message + 1
    if passage.is_data or messages[passage.message].role is not Role.USER or messages[after].role is not Role.ASSISTANT:
        return [passage]
    answer = messages[after].text
    head = head_within(answer, tokens)
    end = len(head) if head == answer else head.rfind(" ", len(head) // 2) + 1 or len(head)
    return [passage, Passage(after, Span(0, end), is_data=False)] if end else [passage]


def _transcript(passages: Sequence[Passage], messages: Sequence[Message]) -> str:
    joined: list[Passage] = []
    for passage in sorted(passages):
        last = joined[-1] if joined else None
        if (
            last
            and (last.message, last.is_data) == (passage.message, passage.is_data)
            and passage.span.start <= last.span.end
        ):
            joined[-1] = last._replace(span=Span(last.span.start, max(last.span.end, passage.span.end)))
        else:
            joined.append(passage)
    lines = [marks.BROUGHT_BACK]
    for place, passage in enumerate(joined):
        if place and passage.message > joined[place - 1].message + 1:
            lines.append("[…]")
        lines.append(_line(passage, messages[passage.message]))
    return "\n".join([*lines, marks.BROUGHT_BACK_END])


def _line(passage: Passage, message: Message) -> str:
    before, after = "… " * (passage.span.start > 0), " …" * (passage.span.end < len(message.text))
    text = passage.span.of(message.text).strip("\n").rstrip()
    if passage.is_data:
        return f"Part of an output or a document, as data:\n{marks.fenced(text)}"
    return f"{'User' if message.role is Role.USER else 'Assistant'}: {before}{text}{after}"

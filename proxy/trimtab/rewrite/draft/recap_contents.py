"""What the recap remembers of the steps that were collapsed. It follows from those steps, and is never stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.conversation.asking import question_in
from trimtab.conversation.spans import is_question
from trimtab.conversation.statements import LINE_TOKENS, answer_tokens, by_worth, latest_of, statements_in
from trimtab.conversation.steps import Kind
from trimtab.conversation.stretches import trace_step
from trimtab.conversation.tokens import count_tokens
from trimtab.recognise.todos import writes_todo_list
from trimtab.rewrite import rules
from trimtab.rewrite.excerpt.select import key_line
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import Collapsed, Slot, View
from trimtab.rewrite.write.chat_recap import ChatRecap, fitting
from trimtab.rewrite.write.marks import middle_cut, ref_of, shortened
from trimtab.rewrite.write.pastes import without_retrieved
from trimtab.rewrite.write.recap import Quote, Recap, fit_quotes

# Caps on a run's extracts. On 321 steps of coding runs in 7,000 tokens, the findings and the remark each took 1.5% of
# the prefill. The remark kept what one more step quoted; the findings, none, and are there for their references.
FINDINGS = 12
FINDING_TOKENS = 48
REMARK_TOKENS = 80
# Shares of a chat's limit. They are allowances, not tunings: a recap is as small as its contents.
OPENING_SHARE = 0.2  # an opening up to this size stays whole, since it may be a role or a task
STATEMENTS_SHARE = 0.125
ASIDES_SHARE = 0.03  # statements from longer messages fill the list only so far, since there is no end to them
# A bound: the statements that are remembered, shown or not, to compare new ones with.
REMEMBERED_STATEMENTS = 256
LIMIT_WITHOUT_WINDOW = 16_000
LONG_OPENING_TOKENS = 96
FIRST_ANSWER_TOKENS = 16


class _Known(NamedTuple):
    """The latest contents that were worked out, each with the last batch that went into it."""

    contents: tuple[tuple[int, Collapsed, Recap], ...] = ()


def recap_of(view: View, facts: Facts, leaving: Collapsed | None = None) -> Recap:
    """The contents once `leaving` is collapsed too."""
    batches = (*view.collapsed, leaving) if leaving else view.collapsed
    known = [each for each in view.memo(_Known).contents if batches[each[0] - 1 : each[0]] == (each[1],)]
    done, _, recap = known[-1] if known else (0, None, Recap())
    for count, batch in enumerate(batches[done:], done + 1):
        recap = _with_exchanges(recap, batch, facts) if batch.in_chat else _with_steps(recap, batch, facts)
        known.append((count, batch, recap))
    view.remember(_Known(tuple(known[-2:])))
    enriched = facts.enrichment or view.enriched
    return replace(
        recap, task_state=enriched.task_state, summary=enriched.summary, summarised_until=enriched.summarised_until
    )


def _with_steps(recap: Recap, batch: Collapsed, facts: Facts) -> Recap:
    if isinstance(recap, ChatRecap):  # the chat has become a run
        standing = tuple(Quote(recap.ref, *statement[:3]) for statement in recap.statements())
        recap = Recap(recap.ref, recap.span, recap.steps, standing, recap.instructions_dropped)
    members = [member for slot in batch.slots for member in slot.members or (slot,)]
    theirs = [slot for slot in members if slot.entry.source is not None]
    results = [slot for slot in theirs if slot.kind is Kind.RESULT]
    turns = [slot for slot in theirs if slot.kind is Kind.TURN]
    said = [
        _quote(slot, slot.output if slot.kind is Kind.REQUEST else slot.follow_up.strip(), _answer_tokens(slot, facts))
        for slot in theirs
        if slot.kind is Kind.REQUEST or slot.follow_up
    ]
    instructions = (*recap.instructions, *said)
    lasting = (_quote(slot, text) for slot in results for text in _lasting_of(slot, facts))
    kept = {quote.text: quote for quote in (*recap.kept_results, *lasting)}
    # What could never be shown again is forgotten, so that an endless chat does not grow the recap.
    remembered = instructions
    if batch.limit is not None:
        remembered = tuple(fit_quotes(instructions, max(batch.limit, 2000), facts.can_fetch))
    todos = [_quote(s, call.arguments) for s in turns for call in s.original.calls if writes_todo_list(*call[:2])]
    findings = [*recap.findings, *filter(None, map(_finding, results))]
    remarks = [slot for slot in turns if slot.body.strip()]
    return replace(
        _spanning(recap, theirs, facts),
        steps=recap.steps + len(turns) or 1,
        instructions=remembered,
        holds_request=recap.holds_request or any(slot.follow_up for slot in theirs),
        instructions_dropped=recap.instructions_dropped + len(instructions) - len(remembered),
        kept_results=tuple(kept.values())[-64:],
        todo=todos[-1] if todos else recap.todo,
        episode=recap.episode.extended([trace_step(s.call, s.output, s.original.failed) for s in results]),
        findings=tuple(
            findings if len(findings) <= FINDINGS else findings[: FINDINGS // 3] + findings[-FINDINGS * 2 // 3 :]
        ),
        remark=_quote(remarks[-1], shortened(remarks[-1].body.strip(), REMARK_TOKENS)) if remarks else recap.remark,
    )


def _with_exchanges(recap: Recap, batch: Collapsed, facts: Facts) -> Recap:
    leaving, limit = batch.slots, batch.limit or LIMIT_WITHOUT_WINDOW
    if not isinstance(recap, ChatRecap):
        recap = ChatRecap(opening=_opening(leaving, limit))
    spoken = (slot for slot in leaving if slot.kind in (Kind.TASK, Kind.REQUEST))
    new = (each for slot in spoken for each in statements_in(slot.original.text, _answer_tokens(slot, facts)))
    said = latest_of((*recap.said, *new))
    if len(said) > REMEMBERED_STATEMENTS:
        said = [said[place] for place, _ in sorted(by_worth(said)[:REMEMBERED_STATEMENTS])]
    likely = [place for place, is_likely in by_worth(said) if is_likely]
    asides = [place for place in likely if said[place].is_aside]
    left_out = set(asides).difference(fitting(said, asides, int(ASIDES_SHARE * limit)))
    likely = [place for place in likely if place not in left_out]
    recap = replace(
        recap,
        steps=recap.steps + sum(slot.kind is Kind.TURN and slot.step > 0 for slot in leaving),
        said=tuple(said),
        standing=tuple(fitting(said, likely, int(STATEMENTS_SHARE * limit))),
    )
    return _spanning(recap, leaving, facts)


def _spanning(recap: Recap, slots: Sequence[Slot], facts: Facts) -> Recap:
    sources = [slot.entry.source for slot in slots if slot.entry.source is not None]
    sources += [recap.span.start, recap.span.stop - 1] if recap.span else []
    span = range(min(sources, default=0), max(sources, default=0) + 1)
    return replace(recap, span=span, ref=ref_of(facts.conversation.messages, span.start, span.stop - 1))


def _opening(leaving: Sequence[Slot], limit: int) -> str:
    """The first question, with the start of its answer so that it does not look open."""
    asked = without_retrieved("\n\n".join(slot.original.text for slot in leaving if slot.kind is Kind.TASK), "")
    answer = next((slot.body.strip() for slot in leaving if slot.kind is Kind.TURN and slot.step), "")
    if not (asked.strip() and answer):
        return ""
    if is_question(asked) and count_tokens(asked) > LINE_TOKENS:
        asked = shortened(question_in(asked), LINE_TOKENS)
    elif middle_cut(asked, int(OPENING_SHARE * limit), "") != asked:
        asked = middle_cut(asked, LONG_OPENING_TOKENS, "")
    return f"User: {asked}\nAssistant: {shortened(answer, FIRST_ANSWER_TOKENS)}"


def _lasting_of(slot: Slot, facts: Facts) -> Sequence[str]:
    return [slot.output] if rules.is_protected(slot, facts) else () if slot.entry.drop_media else slot.lasting


def _finding(slot: Slot) -> Quote | None:
    line = key_line(slot.output)
    return _quote(slot, shortened(line, FINDING_TOKENS)) if line else None


def _answer_tokens(slot: Slot, facts: Facts) -> int:
    return answer_tokens(facts.conversation.messages, slot.entry.source or 0)


def _quote(slot: Slot, text: str, answer_tokens: int = 0) -> Quote:
    return Quote(slot.ref, text, count_tokens(text), answer_tokens)

"""Clears results in their places, each to a mark and an excerpt that repeats nothing which the prompt shows."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.compact.sources import reads_a_file, runs_a_command
from trimtab.rewrite.edits import Clear
from trimtab.rewrite.excerpt.lines import shown_by, words_in
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import Form, Slot, View
from trimtab.rewrite.write.allowance import FORCED, OUTPUT, Shown, result_allowance
from trimtab.rewrite.write.result import Result, bare_result, cleared_result

MARK_TOKENS = 12
# Older text is forgotten past this many lines and words, which keeps a long history linear.
MAX_REMEMBERED = 30_000
# Each step reads these for every slot in reach, and an enum's attributes are slow to look up.
_RESULT, _CLEARED = Kind.RESULT, Form.CLEARED
_STRING_END = re.compile(r'\\n|":"|","|"}')


class Draft(NamedTuple):
    edit: Clear
    worth: int  # the tokens saved, less those that the model may have to fetch again


class _LastingText(NamedTuple):
    """The lines and terms of text that clearing never removes, and the words of the user and the model."""

    visible: frozenset[str] = frozenset()
    spoken: frozenset[str] = frozenset()
    layout: int = 0  # of the view that they come from
    read: int = 0  # how many of its slots
    excerpts: frozenset[str] = frozenset()  # the refs of the cleared results among them


def is_clearable(slot: Slot, facts: Facts) -> bool:
    return (
        slot.kind is _RESULT
        and slot.form is not _CLEARED
        and bool(slot.ref)
        and (_text_tokens(slot) > facts.policy.results.min_tokens or bool(slot.points_at))
        and not rules.is_protected(slot, facts)
    )


def is_command_output(slot: Slot) -> bool:
    return slot.call is not None and runs_a_command(slot.call) and not reads_a_file(slot.call)


def guessed_saving(slot: Slot, facts: Facts, forced: bool) -> int:
    """The guess for a file or a record is low, which stands for the chance that it is fetched again."""
    share = OUTPUT.share if is_command_output(slot) and not forced else FORCED.share
    return int(_text_tokens(slot) * (1 - min(facts.policy.results.digest_share, share))) - MARK_TOKENS


def result_in(slot: Slot, facts: Facts) -> Result:
    output = reduce(lambda text, part: text.replace(part, ""), slot.lasting, slot.output)
    return Result(slot.original, output, slot.call, facts.shown_ref(slot.ref))


def bare(at: int, slot: Slot, facts: Facts) -> Clear:
    """With no excerpt."""
    return Clear(at, *slot.worded(bare_result(result_in(slot, facts))))


def drafts(batch: Sequence[int], view: View, facts: Facts, forced: bool) -> dict[int, Draft]:
    """By slot, in order. `forced`: a limit demands the room, which then counts for more."""
    lasting = _lasting_text(view)
    shown, found = Shown(set(lasting.visible), lasting.spoken), {}
    # Newest first: of two views of one thing, the later keeps the lines that they share.
    for index in reversed(batch):
        slot = view.slots[index]
        allowance = result_allowance(slot.call, facts.policy.results.digest_share, facts.can_fetch, forced)
        cleared = cleared_result(result_in(slot, facts), allowance, shown)
        edit = Clear(index, *slot.worded(cleared.text))
        found[index] = Draft(edit, int((slot.own_tokens - edit.tokens) * (1 - cleared.discount)))
        if edit.tokens < slot.own_tokens or not forced:
            shown.visible.update(cleared.shows)
    return dict(reversed(found.items()))


def cleared_at_any_cost(batch: Sequence[int], view: View, facts: Facts) -> list[Clear]:
    edits = [draft.edit for draft in drafts(batch, view, facts, forced=True).values()] if batch else []
    return [edit for edit in edits if edit.tokens < view.slots[edit.at].own_tokens]


def _text_tokens(slot: Slot) -> int:
    """Images, notes and the user's words stay, so they are no saving."""
    return len(slot.body) // 4 if slot.original.media or slot.follow_up else slot.tokens


def _lasting_text(view: View) -> _LastingText:
    known = view.memo(_LastingText)
    if known.layout != view.layout:
        known = _LastingText(spoken=known.spoken)
    if len(known.visible) + len(known.spoken) > MAX_REMEMBERED:
        known = known._replace(visible=frozenset(), spoken=frozenset())
    said = "\n".join(_said(slot) for slot in view.slots[known.read :] if slot.kind is not _RESULT)
    cleared = [slot for slot in view.slots if slot.form is _CLEARED and slot.ref not in known.excerpts]
    known = _LastingText(
        known.visible | shown_by("\n".join([said, *(slot.body for slot in cleared)])),
        known.spoken.union(words_in(said)),
        view.layout,
        len(view.slots),
        known.excerpts.union(slot.ref for slot in cleared),
    )
    view.remember(known)
    return known


def _said(slot: Slot) -> str:
    """Arguments are JSON text: their strings are put on lines of their own."""
    arguments = (_STRING_END.sub("\n", call.arguments).replace('\\"', '"') for call in slot.original.calls)
    return "\n".join([slot.body, *arguments])

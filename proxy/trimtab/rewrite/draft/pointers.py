"""Shows a whole result with pointers in place of what earlier results still show."""

from collections.abc import Sequence

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.compact.repeats import fingerprints, point_at_repeats
from trimtab.rewrite.edits import Compact
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import Form, Slot

# Bounds on the search for repeats, which keep a long history linear.
REACH_SLOTS = 300
TARGETS = 32
# Each new result reads these for every slot in reach, and an enum's attributes are slow to look up.
_RESULT, _WHOLE = Kind.RESULT, Form.WHOLE


def with_pointers(at: int, slot: Slot, earlier: Sequence[Slot], facts: Facts) -> Compact:
    """`earlier` are the slots before it, of which the last `REACH_SLOTS` are enough."""
    own = _fingerprints(slot)
    targets = [
        (len(own & theirs), other)
        for other in earlier[-REACH_SLOTS:]
        if other.kind is _RESULT and other.form is _WHOLE and other.ref and other.tokens
        if not own.isdisjoint(theirs := other.fingerprints or _fingerprints(other))
    ]
    body, refs = slot.output, tuple[str, ...]()
    if targets and not rules.is_protected(slot, facts):
        # Of equal copies the oldest holds the text; the others are pointers themselves.
        targets.sort(key=lambda target: (-target[0], -len(target[1].text), target[1].step))
        body, refs = point_at_repeats(body, [(other.name, other.body) for _, other in targets[:TARGETS]])
    text, tokens = slot.worded(body)
    return Compact(at, text, tokens, None if text.removesuffix(slot.follow_up) == slot.output else slot.output, refs)


def _fingerprints(slot: Slot) -> frozenset[int]:
    if slot.fingerprints is None:
        slot.fingerprints = fingerprints(slot.output)
    return slot.fingerprints

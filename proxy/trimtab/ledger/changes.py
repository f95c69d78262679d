"""The text before and after one decision, and how it is shortened so that the change itself stays in sight."""

from collections.abc import Sequence
from os.path import commonprefix

from msgspec import Struct, structs

from trimtab.conversation.model import Call, Message, Role
from trimtab.conversation.steps import take_call
from trimtab.rewrite.write.marks import resolve

# What outlasts the whole prompts: this much of each side, and less where one request made many cuts.
SIDE_CHARS, LEAST_SIDE_CHARS, REQUEST_CHARS = 4_000, 400, 32_000


class Change(Struct):
    subject: str  # of a decision
    source: str  # the call that gave the text, or who said it
    before: str
    after: str
    decision: int | None = None  # its place among the request's; older rows go by `subject`


def by_decision(subjects: Sequence[str], changes: Sequence[Change]) -> dict[int, Change]:
    return {
        subjects.index(change.subject) if change.decision is None else change.decision: change
        for change in changes
        if change.decision is not None or change.subject in subjects
    }


def source_of(subject: str, messages: Sequence[Message]) -> str:
    if not (spans := [span for ref in subject.split() if (span := resolve(ref, messages))]):
        return ""
    place = turn = spans[0].start
    if spans[-1].stop > place + 1:
        return f"messages {place + 1} to {spans[-1].stop}"
    while turn and messages[turn].role is not Role.ASSISTANT:
        turn -= 1
    unanswered = list(messages[turn].calls)
    call: Call | None = None
    for message in messages[turn + 1 : place + 1]:
        call = take_call(unanswered, message.call_id) if message.role is Role.RESULT else None
    return f"{call.name} {call.arguments}" if call else messages[place].role.value


def shortened(changes: Sequence[Change]) -> list[Change]:
    size = max(min(SIDE_CHARS, REQUEST_CHARS // (2 * len(changes))), LEAST_SIDE_CHARS)
    return [narrowed(change, size) for change in changes]


def narrowed(change: Change, size: int) -> Change:
    """About `size` characters of each side. What the two share at their start and end is the first to go."""
    sides, context = (change.before, change.after), size // 8
    if max(map(len, sides)) <= size:
        return change
    head = len(commonprefix(sides))  # noqa: RUF071
    tail = len(commonprefix([text[head:][::-1] for text in sides]))  # noqa: RUF071
    head, tail = max(head - context, 0), max(tail - context, 0)
    before, after = (_ends(text, head, len(text) - tail, size) for text in sides)
    return structs.replace(change, before=before, after=after)


def _ends(text: str, start: int, end: int, size: int) -> str:
    """The two ends of `text[start:end]`, in whole lines where they are short, with a note at each gap."""
    kept = text[start:end]
    if len(kept) > size:
        stop, resume = size * 3 // 4, len(kept) - size // 4
        stop = kept.rfind("\n", stop - size // 8, stop) + 1 or stop
        resume = kept.find("\n", resume, resume + size // 8) + 1 or resume
        kept = kept[:stop].removesuffix("\n") + _gap(resume - stop) + kept[resume:]
    return _gap(start).lstrip("\n") + kept + _gap(len(text) - end)


def _gap(characters: int) -> str:
    return f"\n[… {characters:,} characters not shown …]\n" if characters else ""

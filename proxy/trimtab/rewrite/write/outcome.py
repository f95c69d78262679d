"""How a call ended, which every cut form of its result keeps."""

from typing import NamedTuple

from trimtab.conversation.model import Call
from trimtab.recognise.envelopes import unwrapped
from trimtab.recognise.failures import failure_in
from trimtab.rewrite.compact.sources import runs_a_command
from trimtab.rewrite.excerpt.lines import without_numbers

SUCCESS = "exit 0"
# A result this short is a message about the call, and opens with its point. A longer one is mostly content.
MESSAGE_CHARS = 600
# A shorter line that ends in a colon, such as "ERROR:", only announces the next.
LABEL_CHARS = 24
REASON_CHARS = 120


class Outcome(NamedTuple):
    ending: str  # in our words, from the protocol's flag or the envelope: "exit 1", "failed"; or empty
    output: str  # without the envelope
    verdicts: list[str]  # the words of the output that say how it went, in any language
    failed: bool

    def reason(self) -> str:
        """The least of the output that must stay, where there is no room for an excerpt."""
        has_status = self.ending.startswith("exit")
        if has_status or not self.verdicts or not (self.failed or len(self.output) <= MESSAGE_CHARS):
            return ""
        parts = []
        for verdict in self.verdicts:
            at = self.output.find(verdict)
            start = max(self.output.rfind("\n", 0, at) + 1, at - REASON_CHARS // 2)
            parts.append((start, self.output[start : start + REASON_CHARS].partition("\n")[0]))
        lines, end = [], 0
        for start, part in sorted(set(parts)):
            if start >= end:
                lines += ["…", part] if self.output[end:start].strip() else [part]
                end = start + len(part)
        return "\n".join([*lines, "…"] if self.output[end:].strip() else lines)


def outcome_of(text: str, call: Call | None, flagged: bool) -> Outcome:
    """`flagged` is the protocol's own mark of an error.

    With no status to go by, a tool's first line stays: that is where it says that it refused, in whatever words.
    """
    ending, output = unwrapped(text)
    output = output.strip("\n").rstrip()
    if flagged and ending in ("", SUCCESS):
        ending = f"{ending}, failed".removeprefix(", ")
    has_status = ending.startswith("exit")
    failure = "" if has_status else failure_in(output)
    failed = flagged or bool(failure) or ending == "failed" or (has_status and ending != SUCCESS)
    is_message = len(output) <= MESSAGE_CHARS or not (has_status or (call and runs_a_command(call)))
    verdicts = _opening_of(output) if is_message or (failed and not has_status) else []
    return Outcome(ending, output, [*verdicts, *failure.split("\n")[-1:]] if failure else verdicts, failed)


def _opening_of(output: str) -> list[str]:
    """The first line, unless it is a numbered line of a file."""
    first, _, rest = output[: 2 * REASON_CHARS].lstrip().partition("\n")
    if not first or without_numbers(first) != first:
        return []
    first, second = first.strip(), rest.lstrip().partition("\n")[0].strip()
    return [first, second] if second and len(first) <= LABEL_CHARS and first.endswith((":", "：", ">")) else [first]

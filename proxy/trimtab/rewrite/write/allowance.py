"""How much of a result's text stays when it is cut, and what the rest of the prompt shows already."""

from collections.abc import Set
from typing import NamedTuple

from trimtab.conversation.model import Call
from trimtab.rewrite.compact.sources import reads_a_file, runs_a_command

MIN_CHARS = 100
# A shorter output stays whole: its excerpt and a reference would be about as long.
WHOLE_CHARS = 200


class Allowance(NamedTuple):
    share: float  # of a result's characters, at most
    max_chars: int
    rating_factor: float  # multiplies the rating of each line, so a larger one keeps more lines
    miss_weight: float = 0.0  # the share of the saving that is written off when all that goes may be missed
    argument_chars: int = 0  # in a block, a shorter argument stays whole

    def chars_for(self, text: str) -> int:
        return min(max(int(len(text) * self.share), MIN_CHARS), self.max_chars) if self.share else 0


class Shown(NamedTuple):
    """What the rest of the prompt shows, which no excerpt need repeat."""

    visible: set[str]  # its lines and terms
    spoken: Set[str]  # the words of the user and the model


# In a block. Measured on 26 recorded runs of Claude Code and Codex. Shares are of the policy's `digest_share`.
FULL = Allowance(share=0.5, max_chars=14_000, rating_factor=1.5, argument_chars=4000)
LEAN = Allowance(share=0.2, max_chars=5000, rating_factor=1.0, argument_chars=240)

# In place. Measured on 66 recorded runs of coding and MCP agents, billed by GPT-5.6's rules. A tool's data is mostly
# ids that later calls need. Of a command's output or a file, an agent is after a few lines.
DATA = Allowance(1.0, 8000, 1.0, miss_weight=0.85)
OUTPUT = Allowance(0.1, 2400, 0.6)
FILE = Allowance(0.1, 2400, 0.6)
UNFETCHABLE_FILE = Allowance(1.0, 8000, 2.0)
# Where a window or a policy's limit forces the clearing, room counts for more.
FORCED = Allowance(0.25, 2800, 1.0, miss_weight=0.5)


def block_allowance(digest_share: float, finished: bool) -> Allowance:
    """`finished` says that the work is surely over: it was folded once already, or lies early in a finished task."""
    allowance = LEAN if finished else FULL
    return allowance._replace(share=digest_share * allowance.share)


def result_allowance(call: Call | None, digest_share: float, can_fetch: bool, forced: bool) -> Allowance:
    """For a result that is cleared in place."""
    if forced:
        allowance = FORCED
    elif call and reads_a_file(call):
        allowance = FILE if can_fetch else UNFETCHABLE_FILE
    else:
        allowance = OUTPUT if call and runs_a_command(call) else DATA
    return allowance._replace(share=min(digest_share, allowance.share))

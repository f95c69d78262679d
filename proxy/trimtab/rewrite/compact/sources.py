"""Signs that a result is source text, which the agent may quote in an edit. A false alarm only costs a saving."""

import sys

from trimtab.conversation.memos import Memo, Use
from trimtab.conversation.model import Call
from trimtab.recognise import calls
from trimtab.recognise.notices import is_unchanged_notice

_verdicts: Memo[Call, bool] = Memo(Use.FILE_READS)


def reads_a_file(call: Call) -> bool:
    """Remembered, since each stage that handles a result asks, and arguments can hold a whole file."""
    if (verdict := _verdicts.get(call)) is None:
        verdict = calls.reads_a_file(call.name, call.arguments)
        _verdicts.put(call, verdict, sum(map(sys.getsizeof, call)))
    return verdict


def runs_a_command(call: Call) -> bool:
    return calls.runs_a_command(call.name, call.arguments)


def says_unchanged(call: Call, text: str) -> bool:
    """Whether the result is the agent's notice that a file is as it was last read. A shell gives none."""
    return is_unchanged_notice(text) and reads_a_file(call) and not calls.prints_a_file(call.arguments)

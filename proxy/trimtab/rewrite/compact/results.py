"""A result's text as the model should first see it."""

from trimtab.conversation.model import Call
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.compact.data import compact_data
from trimtab.rewrite.compact.runs import with_runs_counted
from trimtab.rewrite.compact.sources import prints_excerpts, reads_a_file, shows_source
from trimtab.rewrite.compact.terminal import as_displayed, without_colours, without_padding

MAX_LAYERS = 5
MIN_SAVED_TOKENS = 3
MIN_SAVED_SHARE = 0.02
# A long text that shrinks this much has surely lost tokens too, and counting them takes longer than compacting.
PLAINLY_SAVED_CHARS = 2000
PLAINLY_SAVED_SHARE = 0.2


def compact_result(text: str, call: Call | None, lossy: bool) -> str:
    """The very same string when it is read from a file, or when nothing worthwhile is saved."""
    if call is not None and reads_a_file(call):
        return text
    if call is not None and prints_excerpts(call):
        compact = without_colours(text) if lossy else text
    else:
        compact = _compact(text, lossy, MAX_LAYERS)
    return compact if compact != text and _saves(text, compact) else text


def _compact(text: str, lossy: bool, layers: int) -> str:
    if lossy:
        text = without_colours(text)
    if not layers or shows_source(text):
        return text
    if lossy:
        text = without_padding(as_displayed(text))
    return compact_data(with_runs_counted(text), lambda inner: _compact(inner, lossy, layers - 1))


def _saves(text: str, compact: str) -> bool:
    if len(text) - len(compact) >= max(PLAINLY_SAVED_CHARS, PLAINLY_SAVED_SHARE * len(text)):
        return True
    before = count_tokens(text)
    return before - count_tokens(compact) >= max(MIN_SAVED_TOKENS, MIN_SAVED_SHARE * before)

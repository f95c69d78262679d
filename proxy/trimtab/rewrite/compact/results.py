"""Compacts one result, with the transforms that its call and its text allow."""

import re

from trimtab.conversation.model import Call
from trimtab.conversation.tokens import count_tokens
from trimtab.recognise.calls import (
    compares_words,
    lists_files,
    names_a_json_file,
    names_only_code,
    only_searches,
    prints_excerpts,
)
from trimtab.recognise.envelopes import WRAPPING_TOOLS, without_bookkeeping
from trimtab.recognise.source_text import shows_source
from trimtab.rewrite.compact.data import compact_data, without_envelope
from trimtab.rewrite.compact.hits import with_hits_grouped
from trimtab.rewrite.compact.mcp import without_mcp_envelope
from trimtab.rewrite.compact.padding import with_yaml_unfolded, without_listing_columns, without_table_padding
from trimtab.rewrite.compact.runs import with_runs_counted
from trimtab.rewrite.compact.sources import reads_a_file
from trimtab.rewrite.compact.terminal import as_displayed, without_bars, without_colours

# Bounds: how many layers of strings within strings are peeled, and the least saving that is worth any change.
MAX_LAYERS = 5
MIN_SAVED_TOKENS = 3
MIN_SAVED_SHARE = 0.02
# A long text that shrinks this much has surely lost tokens too, and counting them takes longer than compacting.
PLAINLY_SAVED_CHARS = 2000
PLAINLY_SAVED_SHARE = 0.2

_OPENS_JSON = re.compile(r'^(?:\{\s*+"|\[\s*+[{"])', re.MULTILINE)


def compact_result(text: str, call: Call | None, lossy: bool) -> str:
    """The very same string when nothing worthwhile is saved. Text read from a file keeps every byte."""
    if lossy and call is not None and call.name in WRAPPING_TOOLS:
        text = without_bookkeeping(text, call.arguments)
    elif lossy and call is not None:
        text = without_mcp_envelope(text, reads_a_file(call))
    if call is not None and lossy and only_searches(call.name, call.arguments):
        compact = with_hits_grouped(without_colours(text))
    elif call is not None and reads_a_file(call):
        compact = without_envelope(text) if names_only_code(call.arguments) else text
    elif call is not None and prints_excerpts(call.arguments):
        compact = without_colours(text) if lossy and not compares_words(call.arguments) else text
    elif call is not None and names_a_json_file(call.arguments) and _OPENS_JSON.search(text):
        compact = text
    elif call is not None and lossy and lists_files(call.arguments):
        compact = without_listing_columns(_compact(text, lossy, MAX_LAYERS))
    else:
        compact = _compact(text, lossy, MAX_LAYERS)
    # Anthropic refuses a text that is all blank.
    return compact if compact != text and compact and not compact.isspace() and _saves(text, compact) else text


def quotes_a_file(call: Call) -> bool:
    """Whether its result needs a care that `compact_result` can take only if it is given the call."""
    may_print = reads_a_file(call) or prints_excerpts(call.arguments) or names_a_json_file(call.arguments)
    return may_print or only_searches(call.name, call.arguments)


def _compact(text: str, lossy: bool, layers: int) -> str:
    if lossy:
        text = without_colours(text)
    if not layers or shows_source(text):
        return text
    if lossy:
        text = as_displayed(text)
    return compact_data(
        text,
        compact_inner=lambda inner: _compact(inner, lossy, layers - 1),
        compact_lines=_tidied if lossy else with_runs_counted,
    )


def _tidied(lines: str) -> str:
    return with_runs_counted(without_table_padding(with_yaml_unfolded(without_bars(lines))))


def _saves(text: str, compact: str) -> bool:
    if len(text) - len(compact) >= max(PLAINLY_SAVED_CHARS, PLAINLY_SAVED_SHARE * len(text)):
        return True
    before = count_tokens(text)
    return before - count_tokens(compact) >= max(MIN_SAVED_TOKENS, MIN_SAVED_SHARE * before)

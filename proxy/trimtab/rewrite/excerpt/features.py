"""What can be known of a result's lines without the prompt around it."""

import re
import sys
from typing import NamedTuple

from trimtab.conversation.memos import Memo, Use
from trimtab.recognise.source_text import DEFINITION, shows_source
from trimtab.rewrite.excerpt.lines import Lines, names_in, split_lines
from trimtab.rewrite.excerpt.outcomes import counts_in, errors_in, odd_lines_in, reported_errors_in
from trimtab.rewrite.excerpt.outline import parents_of

# A file with more of its lines indented than this is taken for source. Set by judgement.
INDENTED_SHARE = 0.3

_PATH_END = re.compile(r"/[\w@-]{1,80}+/?[\w.@-]{0,80}\.[a-z]{1,4}\b")
_SUBHEADING = re.compile(r"#{2,6} \S")


class _Names(dict[str, list[str]]):
    """The names in each line, found when first asked for: most lines of a large result are never rated."""

    def __missing__(self, line: str) -> list[str]:
        found = self[line] = names_in(line)
        return found


class Features(NamedTuple):
    lines: Lines
    parents: list[int]
    names: _Names
    definitions: dict[int, str]  # by line, the function or class that it opens
    is_source: bool
    counts: list[int]
    errors: list[int]  # the most telling first
    files: int  # how many different paths it names


# Results that are not worth clearing yet are excerpted again a few steps later.
_known: Memo[tuple[str, bool], Features] = Memo(Use.LINE_FEATURES)


def features_of(text: str, from_file: bool) -> Features:
    if (features := _known.get((text, from_file))) is None:
        features = _features(text, from_file)
        _known.put((text, from_file), features, 5 * sys.getsizeof(text) + 400 * len(features.parents))
    return features


def _features(text: str, from_file: bool) -> Features:
    lines = split_lines(text)
    stripped = lines.stripped
    is_source = (
        from_file and sum(line.startswith(("  ", "\t")) for line in lines.bare) > INDENTED_SHARE * len(stripped)
    ) or shows_source(text)
    definitions = {index: found[1] for index, found in enumerate(map(DEFINITION.match, stripped)) if found}
    errors = reported_errors_in(stripped)
    if not is_source:
        errors += [*odd_lines_in(stripped), *reversed(errors_in(stripped))]
    elif from_file:
        errors = errors[-1:]  # a file that was read reports no error: it only holds the words
    parents = parents_of(lines, is_source, is_markdown="## " in text and any(map(_SUBHEADING.match, lines.bare)))
    files = len(set(_PATH_END.findall(text)))
    # Source has numbers anywhere, so there only a count at either end is about the result.
    return Features(lines, parents, _Names(), definitions, is_source, counts_in(stripped, is_source), errors, files)

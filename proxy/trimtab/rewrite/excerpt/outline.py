"""Finds the line that each line stands under: its definition, key, heading or table header.

An excerpt keeps these with the line. Without them it would read as part of whatever was kept above it. A false
heading only costs its characters, so the signs are broad.
"""

import re
from itertools import pairwise

from trimtab.rewrite.excerpt.lines import Lines, output_start

TOP = -1  # the parent of a line that stands under nothing

# Ranks, outermost first. A line closes every open line of its own rank or a later one. Markdown's levels follow _FILE.
_FILE, _BANNER, _SUBBANNER, _SECTION, _RECORD, _LABEL, _PARAGRAPH, _SUBRECORD, _SUBLABEL, _TABLE, _TEXT = (
    0,
    *range(7, 17),
)
# Bounds: a longer line is text, whatever it looks like, and the first record starts within so many lines.
HEADING_CHARS = 120
PREAMBLE_LINES = 8

_HEADING = re.compile(
    r"(?P<file>diff --git |==> .+ <==$|\*\*\* \w+ File: |\$ \S|commit [0-9a-f]{7})"
    r"|(?P<markdown>#{1,6}) +\S"
    r"|(?P<banner>[=#*━═]{2,}+ *+[^\s=#*━═].*[=#*━═]{2}$|[=>]{2,}+ \S|\w.* \*{4,}$)"
    r"|(?P<subbanner>[-_~─+]{2,}+ *+[^\s_~─+|-])"
    r"|(?P<section>@@ |\[\[?[^\[\]{},]++\]\]?:?$)"
)
_RANKS = {"file": _FILE, "banner": _BANNER, "subbanner": _SUBBANNER, "section": _SECTION}
_HEADING_STARTS = frozenset("d=*$c#━═>-_~─+@[")
_RULE = re.compile(r"[-=─━═~+|: ]{3,}")
_COMMENT_OR_RULE = re.compile(rf"#|//|{_RULE.pattern}$")
_OUR_TABLE = re.compile(r"[\[{](?:first )?\d+ (?:lists of )?rows[^:]{0,60}:$")
_SEPARATORS = ("\t", "|", "  ", ",", ";")
_SECOND_HALF = re.compile(r"[)\]}]|\{$|(?:else|elif|except|finally|catch)\b")
_FIRST_WORD = re.compile(r"\W{0,3}[^\W\d]+")


def parents_of(lines: Lines, is_source: bool, is_markdown: bool) -> list[int]:
    """For each line, the index of the line that it stands directly under, or TOP."""
    start = output_start(lines.stripped)
    breaks = {index for index in lines.after_blank if start < index < len(lines.stripped)}
    paragraphs = {start, *breaks} if breaks and not is_source else set()
    records = {} if is_source else _record_starts(lines, start)
    parents: list[int] = []
    stack = [(-1, TOP)]  # the open lines, as (rank, index)
    in_diff = in_fence = False
    separator, line_start = "", 0
    is_prose = is_markdown or not is_source
    for index, (line, stripped) in enumerate(zip(lines.bare, lines.stripped, strict=True)):
        if index in lines.continued:
            parents.append(line_start)
            continue
        line_start, rank = index, None
        if in_diff and (in_diff := line[0] in " +-\\" and not line.startswith("--- ")):
            line, stripped = line[1:], line[1:].strip()
        if separator and separator not in line and not _RULE.fullmatch(line):
            separator = ""
            while stack[-1][0] >= _TABLE:
                stack.pop()
        margin = len(line) - len(line.lstrip())
        if stripped and not margin and not in_diff:
            in_fence ^= line.startswith("```")
            in_diff = line.startswith("@@ ")
            is_file = stripped[-1] == ":" and _heads_hits(lines, index)
            rank = _FILE if is_file else _heading_rank(stripped, is_prose and not in_fence)
        if rank is None:
            first = stripped[:1]
            if first in "#/-=─━═~+|" and (not first or _COMMENT_OR_RULE.match(stripped)):
                parents.append(stack[-1][1])  # these close nothing, whatever their margin
                continue
            if is_prose and not separator and not in_diff:
                if separator := _header_separator(lines, index):
                    rank = _TABLE
                elif not margin and index >= start:
                    rank = records.get(index) or _plain_rank(lines, index, index in paragraphs)
        if rank is None:
            # YAML and Markdown put a list's items at the margin of the line that they belong to.
            rank = _TEXT if separator else _TEXT + 2 * margin + stripped.startswith(("- ", "* "))
        closed = (-1, TOP)
        while stack[-1][0] >= rank:
            closed = stack.pop()
        parent, opened = stack[-1][1], index
        if closed[0] == rank >= _TEXT and _SECOND_HALF.match(stripped) and not _opens_next_item(lines, index):
            # `else:` goes with its `if`. What follows `) -> int:` or a lone brace belongs to the line that began it.
            parent = closed[1]
            opened = parent if stripped[0] in "){" else index
        elif parent == index - 1 != TOP and lines.stripped[parent] == "{" and stripped[0] in "\"'":
            stack[-1] = (stack[-1][0], index)  # a record in JSON is known by its first field
        elif rank == _TABLE and _follows_our_opening(lines, index):
            parent = index - 1
        parents.append(parent)
        stack.append((rank, opened))
    return parents


def _heads_hits(lines: Lines, index: int) -> bool:
    """Whether the line has no number and the next has one, as where search hits are listed under their file."""
    whole, bare = lines.whole, lines.bare
    return whole[index] == bare[index] and whole[index + 1 : index + 2] != bare[index + 1 : index + 2]


def _opens_next_item(lines: Lines, index: int) -> bool:
    """Whether a lone brace opens another object of a list or stream, and not the body of the line above."""
    return lines.stripped[index] == "{" and lines.stripped[index - 1].endswith((",", "}"))


def _follows_our_opening(lines: Lines, index: int) -> bool:
    """Whether the line above opens a table that we wrote."""
    above = lines.stripped[index - 1] if index else ""
    return above.endswith(":") and _OUR_TABLE.search(above[-80:]) is not None


def _heading_rank(line: str, hash_is_heading: bool) -> int | None:
    """The rank of a line that is marked as a heading."""
    if line[0] not in _HEADING_STARTS and line[-1] != "*":
        return None
    if line.startswith("+++ "):
        return _SECTION - 1
    found = _HEADING.match(line)
    if not found:
        return None
    if found["markdown"]:
        return _FILE + len(found["markdown"]) if hash_is_heading else None
    return _RANKS[found.lastgroup or ""]


def _plain_rank(lines: Lines, index: int, opens_paragraph: bool) -> int | None:
    """The rank of a line that is a heading by its place: underlined, before a colon, or first in a paragraph."""
    line = lines.stripped[index]
    if len(line) > HEADING_CHARS or index + 1 == len(lines.stripped):
        return None
    below = lines.stripped[index + 1]
    if _RULE.fullmatch(below) and index + 1 not in lines.after_blank:
        return _BANNER if below[0] in "=═━" else _SUBBANNER
    if line.startswith(("- ", "* ")):
        return None
    if line.endswith((":", "：")):
        return _LABEL if opens_paragraph else _SUBLABEL
    return _PARAGRAPH if opens_paragraph else None


def _header_separator(lines: Lines, index: int) -> str:
    """What parts the columns, if this line is the header of a table."""
    header = lines.stripped[index]
    if _follows_our_opening(lines, index):
        return "|" if "|" in header else ""
    if len(rows := lines.stripped[index + 1 : index + 3]) < 2 or index + 1 in lines.after_blank:
        return ""
    for separator in _SEPARATORS:
        if separator in header:
            if _RULE.fullmatch(rows[0]) and separator in rows[1]:
                return separator
            if separator == "  " and separator in rows[0] and separator in rows[1]:
                return separator
            if ", " not in header and header.count(separator) == rows[0].count(separator) == rows[1].count(separator):
                return separator
    return ""


def _record_starts(lines: Lines, start: int) -> dict[int, int]:
    """The ranks of lines that open flat records, as `Host: web-1` does: an early line's first word recurs, apart."""
    for first, line in enumerate(lines.bare[start : start + PREAMBLE_LINES], start):
        word = _FIRST_WORD.match(line)
        starts = [i for i, other in enumerate(lines.bare) if other.startswith(word[0])] if word else []
        if len(starts) > 1:
            if any(below - above == 1 for above, below in pairwise(starts)):
                break
            return dict.fromkeys(starts, _RECORD if first == start or first in lines.after_blank else _SUBRECORD)
        if line.endswith(":"):
            break
    return {}

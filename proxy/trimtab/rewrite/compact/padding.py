"""Removes blank space that only lines things up. This is lossy, so it acts only on layouts that it is sure of.

In any other text, spaces and tabs may be all that says which column a value is in.
"""

import re
from itertools import groupby

# YAML writers break a scalar at the first space after this column.
YAML_WIDTH = 80
# A bound: with fewer keys, a text is not taken for YAML.
MIN_YAML_KEYS = 5

_SINGLE_SPACE = re.compile(r"\S \S|['\"]")
_TABLE_RULE = re.compile(r"\|(?: *+:?-++:? *+\|)+")
_DASHES = re.compile(r"-{4,}")
_NUMBER = re.compile(r" *+-?\d[\d.,e+-]*+ *+")
_YAML_KEY = re.compile(r"^([ -]*+)[\w.-]++:(?: |$)", re.MULTILINE)
_YAML_BLOCK = re.compile(r"[:-] [|>][+\d-]{0,2}$", re.MULTILINE)


def without_listing_columns(text: str) -> str:
    """For what `ls` prints: one space between names. A line stays if a name in it may hold a space."""
    if "\t" not in text:
        return text
    return "\n".join(line if _SINGLE_SPACE.search(line) else " ".join(line.split()) for line in text.split("\n"))


def without_table_padding(text: str) -> str:
    """Narrows each Markdown table: a header, a rule, and rows with as many cells."""
    if "-|" not in text and ":|" not in text and "- |" not in text and ": |" not in text:
        return text
    lines: list[str] = []
    for is_row, run in groupby(text.split("\n"), lambda line: line.startswith("|") and line.endswith("|")):
        block = list(run)
        lines += _narrowed_table(block) if is_row else block
    return "\n".join(lines)


def with_yaml_unfolded(text: str) -> str:
    """Joins the lines of a long scalar, where they break just as a YAML writer would have wrapped them."""
    if "\n  " not in text or len(_YAML_KEY.findall(text)) < MIN_YAML_KEYS or _YAML_BLOCK.search(text):
        return text
    pieces: list[str] = []
    margin = previous = ""
    for line in text.split("\n"):
        continues = bool(margin) and line.startswith(margin) and line[len(margin) :][:1].strip() != ""
        if continues and previous.rfind(" ") <= YAML_WIDTH < len(previous) and not previous.endswith(("\\", " ", "\r")):
            pieces += [" ", line[len(margin) :]]
        else:
            pieces += ["\n", line]
        if line and not continues:
            key = _YAML_KEY.match(line)
            margin = " " * (len(key[1]) + 2) if key and key.end() < len(line) else ""
        previous = line
    return "".join(pieces[1:])


def _narrowed_table(lines: list[str]) -> list[str]:
    if len(lines) < 3 or not _TABLE_RULE.fullmatch(lines[1]):
        return lines
    if any("\\|" in line or line.count("|") != lines[1].count("|") for line in lines):
        return lines
    header, _, *rows = (line.split("|") for line in lines)
    columns = [_narrowed_column(name, cells) for name, *cells in zip(header, *rows, strict=True)]
    top, *rest = map("|".join, zip(*columns, strict=True))
    return [top, _DASHES.sub("---", lines[1].replace(" ", "")), *rest]


def _narrowed_column(name: str, cells: list[str]) -> list[str]:
    """Cells keep their indentation, as in a query plan, unless they are aligned to one side or are all numbers."""
    filled = [cell for cell in cells if cell.strip(" ")]
    left = {len(cell) - len(cell.lstrip(" ")) for cell in filled}
    right = {len(cell) - len(cell.rstrip(" ")) for cell in filled}
    is_aligned = len(left) <= 1 or (len(right) == 1 and len(set(map(len, filled))) == 1)
    if "  " not in name.strip(" ") and (is_aligned or all(map(_NUMBER.fullmatch, filled))):
        return [cell.strip(" ") for cell in (name, *cells)]
    return [cell.rstrip(" ") for cell in (name, *cells)]

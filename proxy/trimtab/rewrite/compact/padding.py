"""Blank space that only lines things up. Removing it is lossy."""

import re
import textwrap

WIDE_GAP = 24
MAX_DOCSTRING = 20_000
FOLDED_AT = range(76, 121)
MIN_YAML_KEYS = 5

_GAP = re.compile(r"[ \t]{2,}+|\t")
_TAB_THEN_SPACES = re.compile(r"\S\t++ ++\S")
_SPACE_IN_CELL = re.compile(r"\S \S")
_TABLE_RULE = re.compile(r"\|[ :|-]++")
_DASHES = re.compile(r"-{4,}")
_YAML_KEY = re.compile(r"^([ -]*+)[\w.-]++:(?: |$)", re.MULTILINE)
_YAML_BLOCK = re.compile(r"[:-] [|>][+\d-]{0,2}$", re.MULTILINE)


def without_padding(text: str) -> str:
    """Indented lines stay as they are: tracebacks quote source that way."""
    if "  " not in text and "\t " not in text:
        return text
    in_columns = "\t " in text and bool(_TAB_THEN_SPACES.search(text))  # as `ls` prints, and no table of fields does
    return "\n".join([_unpadded(line, in_columns) for line in text.split("\n")])


def without_docstring_margin(text: str) -> str:
    """A text that opens with a line break and ends with its margin was indented to suit the code around it."""
    if text.startswith("\n ") and text.endswith(" ") and text.rstrip(" ").endswith("\n") and len(text) < MAX_DOCSTRING:
        return textwrap.dedent(text).strip("\n")
    return text


def with_yaml_unfolded(text: str) -> str:
    """Joins the lines of a long scalar that a YAML writer wrapped."""
    if "\n  " not in text or len(_YAML_KEY.findall(text)) < MIN_YAML_KEYS or _YAML_BLOCK.search(text):
        return text
    pieces: list[str] = []
    margin = previous = ""
    for line in text.split("\n"):
        continues = bool(margin) and line.startswith(margin) and line[len(margin) :][:1].strip() != ""
        if continues and len(previous) in FOLDED_AT and not previous.endswith(("\\", " ")):
            pieces += [" ", line[len(margin) :]]
        else:
            pieces += ["\n", line]
        if line and not continues:
            key = _YAML_KEY.match(line)
            margin = " " * (len(key[1]) + 2) if key and key.end() < len(line) else ""
        previous = line
    return "".join(pieces[1:])


def _unpadded(line: str, in_columns: bool) -> str:
    if line.startswith("|") and line.endswith("|"):
        if _TABLE_RULE.fullmatch(line):
            return _DASHES.sub("---", line.replace(" ", ""))
        return line if "\\|" in line else "|".join(cell.strip(" ") for cell in line.split("|"))
    if line.isspace():
        return ""
    if line.startswith((" ", "\t", ">")):
        return line
    if in_columns and not _SPACE_IN_CELL.search(line):
        return " ".join(line.split())
    return _GAP.sub(_narrowed, line.rstrip(" ")) if "  " in line else line


def _narrowed(gap: re.Match[str]) -> str:
    """Tabs may be empty fields, and a few spaces may be what the agent is looking at."""
    return "  " if len(gap[0]) >= WIDE_GAP and "\t" not in gap[0] else gap[0]

"""String literals, as JSON, Python's repr and YAML's double quotes write them."""

import re

# The closing quote is optional: results are often cut short, and a match that cannot fail keeps scans linear.
_DOUBLE = r'"[^"\\\n]*+(?:\\[\s\S][^"\\\n]*+)*'
_SINGLE = r"'[^'\\\n]*+(?:\\.[^'\\\n]*+)*"
LITERAL = rf"""(?:{_DOUBLE}(?:"|\\?)|{_SINGLE}(?:'|\\?))"""
CLOSED_LITERAL = rf"""(?:{_DOUBLE}"|{_SINGLE}')"""
QUOTES = "\"'"

_ESCAPE = re.compile(
    r"\\(u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|\n[ \t]*+|.|\Z)"
)
_SIMPLE = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "e": "\x1b"} | {same: same for same in "\\\"'/ "}
_CUT_ESCAPE = re.compile(r"[uUx][0-9a-fA-F]{0,7}|")
# A drive, a dot or a variable before one backslash and a name. A writer of escapes would have doubled that backslash.
_WINDOWS_PATH = re.compile(r"""\\(?:(?<=[\s"'=(][A-Za-z]:\\)|(?<=[\s"'=(]\.\\)|(?<=\.\.\\)|(?<=[A-Z]%\\))[a-z]{2}""")
# What a path does not have: a doubled backslash after its start, an escaped quote, a folded line, a `\u` escape, or
# `\n` before anything but a small letter or a digit.
_SURE_ESCAPE = re.compile(r"""\\(?:(?<=..\\)\\|["'].|\n|n[^a-z\d_]|u[0-9a-fA-F]{4})""", re.DOTALL)


def is_escaped(literal: str) -> bool:
    """Whether quoted text outside any data shows that its backslashes are escapes, and not characters of its own."""
    return bool(_SURE_ESCAPE.search(literal))


def is_closed(literal: str) -> bool:
    inside = literal[1:-1]
    return len(literal) > 1 and literal[-1] == literal[0] and (len(inside) - len(inside.rstrip("\\"))) % 2 == 0


def decoded(literal: str) -> str | None:
    """What the literal stands for; None if it holds an escape that we do not know, or a path that is not escaped."""
    closed = is_closed(literal)
    inside = literal[1:-1] if closed else literal[1:]
    if "\\" not in inside:
        return inside
    if _WINDOWS_PATH.search(literal) and not is_escaped(literal):
        return None
    parts = _ESCAPE.split(inside)
    for index in range(1, len(parts), 2):
        meaning = _SIMPLE.get(parts[index]) or _meaning(parts[index])
        if meaning is None:
            if closed or index != len(parts) - 2 or not _CUT_ESCAPE.fullmatch(parts[index] + parts[-1]):
                return None
            meaning = "\\" + parts[index]
        parts[index] = meaning
    return "".join(parts)


def with_letters_unescaped(literal: str) -> str:
    """The same literal with its printable non-ASCII characters written as themselves."""
    return _ESCAPE.sub(_letter, literal) if "\\u" in literal else literal


def _letter(escape: re.Match[str]) -> str:
    meaning = _meaning(escape[1])
    return meaning if meaning and not meaning.isascii() and meaning.isprintable() else escape[0]


def _meaning(escape: str) -> str | None:
    if escape.startswith("\n"):  # YAML folds a long string this way
        return ""
    if len(escape) <= 1:
        return None
    if "\\" in escape:
        return bytes.fromhex(escape[1:5] + escape[7:]).decode("utf-16-be")
    return chr(int(escape[1:], 16))

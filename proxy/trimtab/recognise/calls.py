"""Knows what a call does, from its name and its arguments as JSON text. A false alarm only costs a saving."""

import json
import re

from trimtab.recognise.envelopes import WRAPPING_TOOLS
from trimtab.recognise.names import words_of

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_FILE_WORDS = frozenset({"file", "readfile", "cat", "grep", "diff", "patch", "edit", "editor", "blob", "notebook"})
_READ_OBJECTS = frozenset({"files", "fs", "text", "source"})
_READ_WORDS = frozenset({"read", "view", "open", "show", "load"})

# Arguments are JSON text, so a line break in a command is a backslash and an n.
_COMMAND_START = r"""(?:^|\\n|[\n;&(`"'>]|\|\||\b(?:sudo|xargs|do|then|-?exec)\b)[ \t]{0,16}+(?:/(?:usr/)?bin/)?"""
_PRINTS_A_FILE = re.compile(
    _COMMAND_START + r"(?:cat|bat|tac|nl|head|tail|less|more|sed|awk|jq|open|view|type|[Gg]et-[Cc]ontent)"
    r'(?: (?![<>])|", ?")'
    r"| cat [^\s<>]|\bcat <[^<]|\bxargs cat\b"  # also behind ssh, docker exec or a variable
    r"|\b(?:open|read_?[fF]ile\w{0,8}|read_text)\("
)
_PRINTS_EXCERPTS = re.compile(
    _COMMAND_START + r"(?:[ef]?grep|rg|ag|ack|diff|git (?:\S{1,200}+ ){0,3}?(?:diff|show|blame|grep|cat-file))\b"
)
_SEARCHES = re.compile(_COMMAND_START + r"(?:[ef]?grep|rg|ag|ack|git grep)\b")
_ONLY_LS = re.compile(r'"(?:command|cmd)": ?"(?:cd [^\s"]++ && )?ls(?: [^"\\|;&<>`$]*+)?"')
_FILE_ARGUMENT = re.compile(
    r"""file_?(?:name|path)?s?\\?["']?\ ?[:=>]                        # a parameter named for a file
    | (?:path|uri)s?\\?["']?\ ?[:=>][\ \[\\"']{0,4}[^"'\n<]{0,300}\.\w{1,8}\\?["'<]  # a path with an extension
    | ["'](?!https?:)[^"'\s]{1,300}\.(?:json[lc5]?|ipynb)\\?["']""",
    re.VERBOSE | re.IGNORECASE,
)
_JSON_FILE = re.compile(r"""[\s=<](?!https?:)[^"'\s]{1,300}\.json[lc5]?\b""")
_COMMAND_ARGUMENT = re.compile(r'"(?:command|cmd|code|script)":')

_EXTENSION = re.compile(r"""\w\.([A-Za-z]\w{0,7}+)(?=\\?["'<\s]|\\n|$)""")
_NOT_TEXT = re.compile(r"pdf|docx?|pptx?|xlsx?|od[tsp]|epub|png|jpe?g|gif|webp|mp[34]|wav|zip|parquet|sqlite3?|db")
_CODE = re.compile(
    r"pyi?|[cm]?[jt]sx?|[ch](?:pp)?|cc|cs|go|rs|java|kt|swift|rb|php|sh|sql|s?css|html?|xml|vue|md|rst|tex|toml|ya?ml"
)
_ONLY_A_RANGE = re.compile(r""" "(?:command|cmd)":\ ?"sed\ -n\ '?(\d{1,7}),\d{1,7}p'?\ [^\s"\\|;&*]++" """, re.VERBOSE)
_NAMES_A_FILE = re.compile("path|file", re.IGNORECASE)
_REPLACED = re.compile(r"old_?(?:str|string|text|content|code)", re.IGNORECASE)


def reads_a_file(name: str, arguments: str) -> bool:
    return _is_a_file_tool(name, arguments) or prints_a_file(arguments)


def files_in(arguments: str) -> tuple[str, ...]:
    """The values of the parameters that are named for a file."""
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        return ()
    named = given.items() if isinstance(given, dict) else ()
    return tuple(value for key, value in named if isinstance(value, str) and _NAMES_A_FILE.search(key))


def prints_a_file(arguments: str) -> bool:
    return bool(_PRINTS_A_FILE.search(arguments))


def runs_a_command(name: str, arguments: str) -> bool:
    """An action that is written as text has no name."""
    return not name or bool(_COMMAND_ARGUMENT.search(arguments))


def lists_files(arguments: str) -> bool:
    """Whether the command is `ls` and nothing else, so that its columns mean nothing."""
    return bool(_ONLY_LS.search(arguments))


def names_only_code(arguments: str) -> bool:
    """Whether the files are of kinds that are not JSON, so that JSON around their text is an envelope."""
    return _names_only(_CODE, arguments)


def names_a_json_file(arguments: str) -> bool:
    """Any program may then print that file, as `python -m json.tool` does."""
    return bool(_JSON_FILE.search(arguments))


def prints_excerpts(arguments: str) -> bool:
    """A search or a comparison: its lines come from files, but its colours do not."""
    return bool(_PRINTS_EXCERPTS.search(arguments))


def only_searches(name: str, arguments: str) -> bool:
    """Whether the call searches files and prints none, so that a path before a line is the search's own."""
    if name in WRAPPING_TOOLS or runs_a_command(name, arguments):
        return bool(_SEARCHES.search(arguments)) and not (prints_a_file(arguments) or compares_words(arguments))
    return "grep" in words_of(name)


def compares_words(arguments: str) -> bool:
    """Whether the call asks for a word diff, in which colour alone tells old from new."""
    return "--color-words" in arguments or "--word-diff" in arguments


def first_line_printed(arguments: str) -> int:
    """The line of its file at which the output starts, where the command does nothing but print a range."""
    found = _ONLY_A_RANGE.search(arguments)
    return int(found[1]) if found else 1


def holds_replaced_text(argument: str) -> bool:
    """By the argument's name."""
    return _REPLACED.fullmatch(argument) is not None


def _is_a_file_tool(name: str, arguments: str) -> bool:
    if _names_only(_NOT_TEXT, arguments):  # what comes back is a report or a conversion, which no edit can quote
        return False
    words = {word.lower() for word in _WORD.findall(name)}
    if words & _FILE_WORDS or (
        words & _READ_WORDS and (len(words) == 1 or words & _READ_OBJECTS or "path" in arguments.lower())
    ):
        return True
    return bool(_FILE_ARGUMENT.search(arguments))


def _names_only(kind: re.Pattern[str], arguments: str) -> bool:
    extensions = _EXTENSION.findall(arguments)
    return bool(extensions) and all(kind.fullmatch(extension.lower()) for extension in extensions)

"""Signs that a result is source text, which the agent may quote in an edit. A false alarm only costs a saving."""

import re
import sys
from itertools import islice

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Call
from trimtab.recognise.notices import is_unchanged_notice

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
_ONLY_LS = re.compile(r'"(?:command|cmd)": ?"(?:cd [^\s"]++ && )?ls(?: [^"\\|;&<>`$]*+)?"')
_FILE_ARGUMENT = re.compile(
    r"""file_?(?:name|path)?s?\\?["']?\ ?[:=>]                        # a parameter named for a file
    | (?:path|uri)s?\\?["']?\ ?[:=>][\ \[\\"']{0,4}[^"'\n<]{0,300}\.\w{1,8}\\?["'<]  # a path with an extension
    | ["'](?!https?:)[^"'\s]{1,300}\.(?:json[lc5]?|ipynb)\\?["']""",
    re.VERBOSE | re.IGNORECASE,
)
_COMMAND_ARGUMENT = re.compile(r'"(?:command|cmd|code|script)":')

_EXTENSION = re.compile(r"""\w\.([A-Za-z]\w{0,7}+)(?=\\?["'<\s]|\\n|$)""")
_NOT_TEXT = re.compile(r"pdf|docx?|pptx?|xlsx?|od[tsp]|epub|png|jpe?g|gif|webp|mp[34]|wav|zip|parquet|sqlite3?|db")
_CODE = re.compile(
    r"pyi?|[cm]?[jt]sx?|[ch](?:pp)?|cc|cs|go|rs|java|kt|swift|rb|php|sh|sql|s?css|html?|xml|vue|md|rst|tex|toml|ya?ml"
)

_DIFF = re.compile(r"\n(?:@@ -\d|<{7} )")
_SOURCE_LINE = re.compile(
    r"""\n(?:
      \ {0,8}+L?\d{1,7}+(?:[\t→]|\ ?[|│]|:(?!\d\d))                   # a numbered view
    | [\w./-]{1,200}+:\d{1,7}+:                                       # a search hit
    | (?:import|def|class|function|const|let|var|export|package|func|fn|pub|public|use|\#include)\ [\w{<"(*]
    | from\ [\w.]{1,200}+\ import
    )""",
    re.VERBOSE,
)

_verdicts: BoundedCache[Call, bool] = BoundedCache(2 << 20)


def reads_a_file(call: Call) -> bool:
    """Remembered, since each stage that handles a result asks, and arguments can hold a whole file."""
    if (verdict := _verdicts.get(call)) is None:
        verdict = _is_a_file_tool(call) or bool(_PRINTS_A_FILE.search(call.arguments))
        _verdicts.put(call, verdict, sum(map(sys.getsizeof, call)))
    return verdict


def _is_a_file_tool(call: Call) -> bool:
    if _names_only(_NOT_TEXT, call):  # what comes back is a report or a conversion, which no edit can quote
        return False
    words = {word.lower() for word in _WORD.findall(call.name)}
    if words & _FILE_WORDS or (
        words & _READ_WORDS and (len(words) == 1 or words & _READ_OBJECTS or "path" in call.arguments.lower())
    ):
        return True
    return bool(_FILE_ARGUMENT.search(call.arguments))


def says_unchanged(call: Call, text: str) -> bool:
    """Whether the result is the agent's notice that a file is as it was last read."""
    return is_unchanged_notice(text) and reads_a_file(call)


def runs_a_command(call: Call) -> bool:
    return not call.name or bool(_COMMAND_ARGUMENT.search(call.arguments))


def lists_files(call: Call) -> bool:
    """Whether the command is `ls` and nothing else, so that its columns mean nothing."""
    return bool(_ONLY_LS.search(call.arguments))


def names_only_code(call: Call) -> bool:
    """Whether the files are of kinds that are not JSON, so that JSON around their text is an envelope."""
    return _names_only(_CODE, call)


def prints_excerpts(call: Call) -> bool:
    """A search or a comparison: its lines come from files, but its colours do not."""
    return bool(_PRINTS_EXCERPTS.search(call.arguments))


def compares_words(call: Call) -> bool:
    """Whether the call asks for a word diff, in which colour alone tells old from new."""
    return "--color-words" in call.arguments or "--word-diff" in call.arguments


def shows_source(text: str) -> bool:
    enough, lines = 2 if "\n" in text.strip() else 1, "\n" + text
    return len(list(islice(_SOURCE_LINE.finditer(lines), enough))) == enough or bool(_DIFF.search(lines))


def _names_only(kind: re.Pattern[str], call: Call) -> bool:
    extensions = _EXTENSION.findall(call.arguments)
    return bool(extensions) and all(kind.fullmatch(extension.lower()) for extension in extensions)

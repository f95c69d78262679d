"""Knows the results that bring rules or a person's words, and the calls that ask for them."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from trimtab.recognise import agents
from trimtab.recognise.calls import reads_a_file
from trimtab.recognise.names import own_name

# Longer arguments hold a file that is being written, not the name of one to read.
NAMING_CHARS = 2000

_PATH = re.compile(r"[^\s\"'`,:;|&<>()=\[\]{}]+")
_ESCAPED_BREAK = re.compile(r'(?<!\\)\\[nt"]')
_OPENING_TAG = re.compile(rf"<({'|'.join(agents.INSTRUCTION_TAGS)})[ >]")
_CHANGES_FILES = re.compile(r"write|edit|patch|replace|create|delete|move|glob|list|grep|search", re.IGNORECASE)
# An editor reads or writes by its `command`, whatever its name says.
_VIEWS = re.compile(r'"command": ?"(?:view|read)"')
_SHOWS_A_REVISION = re.compile(r"\bgit show [^\s:]{0,200}+:")
# Clients wrap a denial as they wrap any failed call.
_ERROR_LABEL = re.compile(r"\s*+(?:Error: |<(?:tool_use_)?error>)?")
_VERDICT_WITH_WORDS = re.compile(r'\{\s*+"status": ?"(?:denied|approved)",[^{}]{0,200}?"feedback": ?"')


def holds_users_words(text: str) -> bool:
    """Whether they came in place of a result, as after a denied call."""
    start = label.end() if (label := _ERROR_LABEL.match(text)) else 0
    return text.startswith(agents.USER_WORDS_OPENINGS, start) or bool(_VERDICT_WITH_WORDS.match(text, start))


def reads_rules(name: str, arguments: str, more: tuple[str, ...]) -> bool:
    """`more` holds further globs of files."""
    if len(arguments) > NAMING_CHARS:
        return False
    paths = _PATH.findall(_ESCAPED_BREAK.sub(" ", arguments).replace("\\\\", "/"))
    return any(_is_rule_file(path, more) for path in paths) and _only_reads(name, arguments)


def tagged_instructions(text: str) -> list[str]:
    """The parts that an agent has put into a tool's output, each with its tags. One starts a line or ends the text."""
    found, at = [], 0
    unclosed: set[str] = set()
    while "<" in text and (opening := _OPENING_TAG.search(text, at)):
        closing, start, at = f"</{opening[1]}>", opening.start(), opening.end()
        if closing in unclosed or (end := text.find(closing, at)) < 0:
            unclosed.add(closing)
            continue
        at = end + len(closing)
        if not start or text[start - 1] == "\n" or not text[at : at + 64].strip():
            found.append(text[start:at])
    return found


def _only_reads(name: str, arguments: str) -> bool:
    if _CHANGES_FILES.search(own_name(name)):
        return _VIEWS.search(arguments) is not None
    return reads_a_file(name, arguments) or _SHOWS_A_REVISION.search(arguments) is not None


@lru_cache(maxsize=1024)
def brings_instructions(tool: str) -> bool:
    name = re.sub(r"[_ -]", "", own_name(tool).lower())
    return any(fnmatchcase(name, glob) for glob in (*agents.RULE_TOOLS, *agents.QUESTION_TOOLS))


def _is_rule_file(path: str, more: tuple[str, ...]) -> bool:
    return "." in path and _file_pattern(more).search(path) is not None


@lru_cache(maxsize=64)
def _file_pattern(more: tuple[str, ...]) -> re.Pattern[str]:
    """A glob names the end of a path, and its `*` stays within one folder."""
    globs = (re.escape(glob).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") for glob in (*agents.RULE_FILES, *more))
    return re.compile(rf"(?:\A|/)(?:{'|'.join(globs)})\Z", re.IGNORECASE)

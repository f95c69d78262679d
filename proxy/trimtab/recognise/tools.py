"""Knows what a tool is for, from its name, its parameters and how its description opens."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from trimtab.recognise.names import own_name, words_of

# Bounds on how much of a description is read.
OPENING_CHARS, DESCRIPTION_CHARS = 120, 300
# Words of tools' names that say nothing of their subject.
PLAIN_WORDS = "get list create update delete add remove set read write search find check run tool api mcp"


class Job(NamedTuple):
    name: re.Pattern[str]  # for the words of a name, joined by spaces: 2 points for all of them, 1 for some
    parameter: re.Pattern[str]  # 1 point
    description: re.Pattern[str]  # 1 point, for how it opens

    def points(self, name: str, parameters: Iterable[str], description: str) -> int:
        words = words_of(name)
        return (
            (2 if self.name.fullmatch(words) else bool(self.name.search(words)))
            + any(map(self.parameter.fullmatch, parameters))
            + bool(self.description.search(description[:OPENING_CHARS].lstrip()))
        )


_PATH = re.compile(r"(?:absolute_?|target_?|relative_?)?(?:file_?(?:path|name)?|path)s?", re.IGNORECASE)
_PATTERN = re.compile(r"pattern|regex|glob(?:_?pattern)?", re.IGNORECASE)
RUN = Job(
    re.compile(
        r"\b(?:(?:run|exec|execute|local) (?:in )?)?(?:bash|(?:power ?)?shell|sh|zsh|terminal|exec)(?: command| cmd)?\b"
        r"|\b(?:run|execute) (?:commands?|cmd|code|script|i?python)\b"
    ),
    re.compile(r"commands?|cmd|command_?line|argv|script|code", re.IGNORECASE),
    re.compile(r"\b(?:run|execute)s?\b[^.]{0,60}\b(?:commands?|shell|terminal|scripts?|code)\b", re.IGNORECASE),
)
READ = Job(
    re.compile(r"\b(?:(?:read|view|open|cat) (?:text )?files?|(?:file|fs) read|read|view|cat|str replace editor)\b"),
    _PATH,
    re.compile(
        r"^(?:\w+ ){0,2}(?:read|view|show|print|display|open)s?\b[^.]{0,60}\b(?:files?|disk|filesystem)\b",
        re.IGNORECASE,
    ),
)
EDIT = Job(
    re.compile(
        r"\b(?:(?:multi |file )?edit(?: files?)?|(?:apply )?patch|apply diff|(?:str |search )?replace(?: in file)?)\b"
    ),
    re.compile(r"old_?(?:str|string|text)|edits|patch(?:_?text)?|diff", re.IGNORECASE),
    re.compile(r"^(?:\w+ ){0,3}(?:edit|replace|patch|modif)[^.]{0,60}\bfiles?\b", re.IGNORECASE),
)
WRITE = Job(
    re.compile(r"\b(?:(?:write|create|save) (?:to )?file|(?:file|fs) write)\b|^write$"),
    _PATH,
    re.compile(r"^(?:\w+ )?(?:write|overwrite)s?\b[^.]{0,60}\b(?:files?|disk|filesystem)\b", re.IGNORECASE),
)
SEARCH = Job(
    re.compile(r"\b(?:(?:rip ?)?grep(?: search| files)?|rg|search (?:files|file content)|codebase search)\b"),
    _PATTERN,
    re.compile(r"\b(?:ripgrep|regex|regular expressions?|file contents)\b", re.IGNORECASE),
)
FIND = Job(
    re.compile(r"\b(?:glob(?: file search)?|find files?|file search|find by name)\b|^find$"),
    _PATTERN,
    re.compile(r"\bglob\b|\bfile pattern\b", re.IGNORECASE),
)

_OUTCOME = r"(?:answer|result|response|output|task|solution|patch)"
_FINISHING_NAME = re.compile(
    r"(?:final(?:i[sz]e)?|finish|done|complete|submit|terminate|stop|exit|respond|answer|structured|json"
    r"|task_?(?:done|completed?|finished)|(?:attempt|mark)_?complet(?:e|ion)|end_?(?:turn|conversation|task)"
    rf"|(?:provide|give|send|submit)_?final|return(?=_?{_OUTCOME}))(?:_?{_OUTCOME}\w*)?",
    re.IGNORECASE,
)
_FINISHING_DESCRIPTION = re.compile(
    r"\bfinal (?:answer|response)"
    r"|\b(?:ends?|finish(?:es)?|terminates?) (?:the|this) (?:conversation|interaction|turn)"
    r"|\b(?:when|once|after) (?:you(?: are|'re| have) (?:done|finished|completed)"
    r"|(?:the|your) (?:task|work) (?:is|has been) (?:done|finished|complete))",
    re.IGNORECASE,
)


def ends_a_run(name: str, description: str = "") -> bool:
    return bool(
        _FINISHING_NAME.fullmatch(own_name(name)) or _FINISHING_DESCRIPTION.search(description[:DESCRIPTION_CHARS])
    )

"""Knows the text of a file or a diff by its lines."""

import re
from itertools import islice

_DIFF = re.compile(r"\n(?:@@ -\d|<{7} )")
_SOURCE_LINE = re.compile(
    r"""\n(?:
      \ {0,8}+L?\d{1,7}+(?:[\t→]|\ ?[|│]|:(?!\d\d))                   # a numbered view
    | [\w./-]{1,200}+(?!(?<=\d):\d\d:\d\d):\d{1,7}+:                  # a search hit, and no time of day
    | (?:import|def|class|function|const|let|var|export|package|func|fn|pub|public|use|\#include)\ [\w{<"(*]
    | from\ [\w.]{1,200}+\ import
    )""",
    re.VERBOSE,
)

# A line that opens a function or a class, and its name.
DEFINITION = re.compile(
    r"(?:(?:export|default|pub|public|private|protected|static|abstract|final|async) ){0,3}"
    r"(?:def|class|function|func|fn|fun|struct|interface|enum|impl|trait|module) (?:\([^)]{0,80}+\) )?(\w++)"
)


def shows_source(text: str) -> bool:
    enough, lines = 2 if "\n" in text.strip() else 1, "\n" + text
    return len(list(islice(_SOURCE_LINE.finditer(lines), enough))) == enough or bool(_DIFF.search(lines))

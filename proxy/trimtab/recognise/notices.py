"""Knows the notice with which an agent answers a second read of a file that has not changed."""

import re

NOTICE_CHARS = 800
NOTICE_LINES = 4

_UNCHANGED = re.compile(
    r"unchanged|unmodified|(?:not|n't) (?:been )?(?:changed|modified)|no changes? since|already (?:been )?read"
    r"|same as (?:before|the (?:last|previous|earlier))"
    r"|unverändert|inchangé|sin cambios|не измен|未(?:更改|修改|变)|変更されていません"
)
# A notice opens by saying so, and is about the file or an earlier read of it. A file may just say "state: unchanged".
_ABOUT_A_READ = re.compile(
    r"\A\W*+(?:(?:the|this|die|le|el) )?(?:file|contents?|datei|fichier|archivo|файл|文件|ファイル)"
    r"|\b(?:last|earlier|previous(?:ly)?|already|you) read\b|\A\W*+unchanged\W*+\Z"
)
_NUMBERED = re.compile(r"\s*+\d++[\t→|:]")


def is_unchanged_notice(text: str) -> bool:
    """A short file that happens to hold such a word has more lines than a notice."""
    if len(text) > NOTICE_CHARS or text.strip().count("\n") >= NOTICE_LINES or _NUMBERED.match(text):
        return False
    return bool(_UNCHANGED.search(words := text.casefold()) and _ABOUT_A_READ.search(words))

"""Knows the notice with which an agent answers a second read of a file that has not changed."""

import re

NOTICE_CHARS = 800
_UNCHANGED = re.compile(
    r"unchanged|unmodified|(?:not|n't) (?:been )?(?:changed|modified)|no changes? (?:since|to)|"
    r"already (?:been )?(?:read|in)|same as (?:before|the (?:last|previous|earlier))"
    r"|unverändert|inchangé|sin cambios|не измен|未(?:更改|修改|变)|変更されていません"
)
# A notice is about the file or an earlier read of it. A file may just say "state: unchanged".
_ABOUT_A_READ = re.compile(
    r"\b(?:files?|contents?|since|read|earlier|previous|above|before|last|context|cached?)\b|\A\W*+unchanged\W*+\Z"
    r"|datei|seit|fichier|depuis|archivo|desde|файл|момента|文件|上次|ファイル|前回"
)
_NUMBERED = re.compile(r"\s*+\d++[\t→|:]")


def is_unchanged_notice(text: str) -> bool:
    """A short file that happens to hold such a word has more lines than a notice."""
    if len(text) > NOTICE_CHARS or text.strip().count("\n") >= 4 or _NUMBERED.match(text):
        return False
    return bool(_UNCHANGED.search(words := text.casefold()) and _ABOUT_A_READ.search(words))

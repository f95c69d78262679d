"""Turns a Markdown or text file into drafts, one for each passage."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import yaml

from trimtab.notes.notes import DRAFT_FIELDS, Draft, NoteError, parse_draft
from trimtab.notes.passages import PASSAGE_CHARS, passages
from trimtab.notes.sensitive import Masked, mask_by_line
from trimtab.policy.problems import Mistake

HEADING_CHARS = 120

_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*+(?:\n|\Z)", re.DOTALL)
_SETTINGS = [name for name in DRAFT_FIELDS if name != "text"]
_OUR_SETTING = re.compile(rf"^(?:{'|'.join(_SETTINGS)})[ \t]*:", re.IGNORECASE | re.MULTILINE)
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]")


def document_drafts(
    text: str, *, key: str, source: str, modified: datetime, allow_contacts: bool
) -> tuple[list[Draft], list[Masked]]:
    """The drafts, and what was masked on which line. Front matter overrides the arguments."""
    settings, body = _front_matter(text)
    # Before it is split, since a cut could part a secret from the words that give it away.
    above = text.rstrip().count("\n") - body.strip().count("\n")
    body, findings = mask_by_line(body.strip(), allow_contacts=allow_contacts)
    masked = [Masked(max(above + line, 1), name) for line, name in findings]
    if not body:
        return [], masked
    try:
        defaults = {"kind": "document", "source": source, "key": key, "created": modified.isoformat()}
        template = parse_draft(defaults | settings | {"text": "-"})
    except NoteError as error:
        raise Mistake(1, str(error)) from None
    if len(body) <= PASSAGE_CHARS:
        return [replace(template, text=body)], masked
    return numbered(template, list(_titled_passages(body))), masked


def numbered(template: Draft, texts: list[str]) -> list[Draft]:
    """The first part keeps the key and the others are `<key>#2` and on."""
    return [
        replace(template, text=text, key=f"{template.key}#{number}" if template.key and number > 1 else template.key)
        for number, text in enumerate(texts, 1)
    ]


def _front_matter(text: str) -> tuple[dict[str, object], str]:
    """Settings that are not ours, such as a title, stay in the text."""
    block = _FRONT_MATTER.match(text)
    if not block or not _OUR_SETTING.search(block[1]):
        return {}, text
    try:
        # Every value stays a string: YAML would read the tag "no" as false.
        table = yaml.load(block[1], Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = text.count("\n", 0, block.start(1)) + 1 + (mark.line if mark else 0)
        raise Mistake(line, "the front matter is not valid YAML") from None
    if not isinstance(table, dict):
        return {}, text
    ours = {name.lower(): value for name, value in table.items() if name.lower() in _SETTINGS and value != ""}
    others = {name: value for name, value in table.items() if name.lower() not in _SETTINGS}
    kept = yaml.safe_dump(others, allow_unicode=True, sort_keys=False) if others else ""
    return ours, kept + text[block.end() :]


def _titled_passages(text: str) -> Iterator[str]:
    """Each passage opens with the headings above it, so that it is found and understood alone."""
    for headings, section in _sections(text):
        title = " > ".join(headings)
        for passage in passages(section):
            yield f"{title}\n{passage}".lstrip("\n")


def _sections(text: str) -> Iterator[tuple[list[str], str]]:
    headings: dict[int, str] = {}
    lines: list[str] = []
    fence = ""
    for line in text.split("\n"):
        opening = line.lstrip()[:3]
        if opening in ("```", "~~~") and fence in ("", opening):
            fence = "" if fence else opening
        heading = None if fence or len(line) > HEADING_CHARS else _HEADING.match(line)
        if not heading:
            lines.append(line)
            continue
        level = len(heading[1])
        if any(map(str.strip, lines)) or level > max(headings, default=0):
            yield list(headings.values()), "\n".join(lines)
        else:
            yield _bare(headings)
        headings = {above: title for above, title in headings.items() if above < level}
        headings[level], lines = line[heading.end() :].strip(), []
    yield (list(headings.values()), "\n".join(lines)) if any(map(str.strip, lines)) else _bare(headings)


def _bare(headings: dict[int, str]) -> tuple[list[str], str]:
    """A heading with nothing under it is its own text."""
    titles = list(headings.values())
    return titles[:-1], "".join(titles[-1:])

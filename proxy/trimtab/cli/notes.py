"""`trimtab notes`: works straight on the store, whether or not a proxy is running."""

import argparse
import asyncio
import json
import logging
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trimtab.cli.options import CommandError, add_flag, add_policies, add_store
from trimtab.notes.note_files import ImportFailed, Reading
from trimtab.notes.note_text import note_text
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import DRAFT_FIELDS, KINDS, Note, NoteError, Reach, Scope, parse_draft
from trimtab.policy.folder import PolicyFolder
from trimtab.policy.problems import Mistake, PolicyError
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.open import open_store
from trimtab.telemetry.plain_text import counted

NOTES_A_WRITE = 200
PREVIEW_CHARS = 100


@dataclass(frozen=True)
class Desk:
    notebook: Notebook
    scope: Scope
    allow_contacts: bool


Action = Callable[[Desk, argparse.Namespace], Awaitable[None]]


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, perform: Action, summary: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
        command.set_defaults(perform=perform)
        _add_place(command)
        # Allowed on either side of the action's name. A default here would undo a flag given before it.
        for flag in command._actions:
            flag.default = argparse.SUPPRESS
        return command

    _add_place(parser)
    add = action("add", _add, "store one note")
    add.add_argument("text", help="the note, or - to read it from standard input")
    add.add_argument("--kind", help=f"{', '.join(KINDS)} (default: fact)")
    add.add_argument("--confidence", help="from 0 to 1 (default: 1)")
    add.add_argument("--source", help="where it comes from; shown to the model")
    add.add_argument(
        "--tag",
        "--tags",
        dest="tags",
        action="extend",
        type=lambda tags: tags.split(","),
        help="more words to be found by, with commas",
    )
    add.add_argument("--key", help="replaces the note with this key in the same scope")
    add.add_argument("--status", help="of a plan step")
    add.add_argument("--evidence", help="for a plan step's status")
    add.add_argument("--created", metavar="DATE", help="when it was true (default: now)")

    listing = action("list", _list, "show the notes that this user and conversation see")
    listing.add_argument("--all", action="store_true", help="those of every user and conversation")
    search = action("search", _search, "show the notes that best match a query")
    search.add_argument("query", nargs="+", help="the words to look for")
    search.add_argument("--limit", type=int, default=10, help="how many notes (default: 10)")
    for command in (add, listing, search):
        command.add_argument("--json", action="store_true", help="print whole notes as JSON Lines")

    action("rm", _remove, "delete notes").add_argument("ids", nargs="+", metavar="ID", help="as `list` shows them")
    load = action("import", _import, "store the notes in files or folders")
    load.add_argument(
        "paths", nargs="+", metavar="PATH", help="Markdown, text, JSON Lines, CSV or TSV; - for standard input"
    )
    load.add_argument("--encoding", help="of the files that are not in Unicode")
    save = action("export", _export, "write the team's notes as JSON Lines")
    save.add_argument("file", nargs="?", default="-", help="default: standard output")


def _add_place(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    add_policies(parser)
    add_flag(parser, "--team", "default", "whose notes (default: default)", metavar="NAME")
    parser.add_argument("--user", default="", metavar="NAME", help="act as this user")
    parser.add_argument("--conversation", default="", metavar="ID", help="act within this conversation")


def run(arguments: argparse.Namespace) -> int:
    # The command reports a failure of the store itself, once.
    logging.getLogger("trimtab.store").addHandler(logging.NullHandler())
    try:
        asyncio.run(_perform(arguments, _allows_contacts(arguments.policies, arguments.team)))
    except (NoteError, Mistake, StoreError, StoreUnavailable, PolicyError) as error:
        raise CommandError(str(error)) from None
    return 0


def _allows_contacts(policies: Path | None, name: str) -> bool:
    teams = PolicyFolder(policies).teams
    team = teams.get(name)
    if team is None and policies:
        raise CommandError(f"{policies} has no team {name!r}: its teams are {', '.join(teams.names)}")
    return team is not None and team.policy.notes.allow_contacts


async def _perform(arguments: argparse.Namespace, allow_contacts: bool) -> None:
    adds = arguments.perform in (_add, _import)
    store = open_store(arguments.store, create=adds, migrate=adds or arguments.perform is _remove)
    try:
        await store.check()
        scope = Scope(arguments.team, arguments.user, arguments.conversation, reach=Reach.ANY_SENDER)
        await arguments.perform(Desk(Notebook(store), scope, allow_contacts), arguments)
    finally:
        await store.close()


async def _add(desk: Desk, arguments: argparse.Namespace) -> None:
    text = note_text(sys.stdin.buffer.read()) if arguments.text == "-" else arguments.text
    draft = parse_draft({name: getattr(arguments, name) for name in DRAFT_FIELDS} | {"text": text})
    saved = await desk.notebook.add(desk.scope, draft, allow_contacts=desk.allow_contacts)
    _print(_json_line(saved.note) if arguments.json else saved.note.id)
    if saved.masked:
        print(f"masked: {', '.join(saved.masked)}", file=sys.stderr)


async def _list(desk: Desk, arguments: argparse.Namespace) -> None:
    notes = await (desk.notebook.everything(desk.scope.team) if arguments.all else desk.notebook.list(desk.scope))
    _show(notes, arguments.json)


async def _search(desk: Desk, arguments: argparse.Namespace) -> None:
    _show(await desk.notebook.search(desk.scope, " ".join(arguments.query), arguments.limit), arguments.json)


async def _remove(desk: Desk, arguments: argparse.Namespace) -> None:
    notes = {note.id: note for note in await _in_reach(desk)}
    if missing := [note_id for note_id in arguments.ids if note_id not in notes]:
        raise CommandError(f"team {desk.scope.team!r} has no note {missing[0]!r} here. Nothing was deleted")
    for note_id in dict.fromkeys(arguments.ids):
        await desk.notebook.delete(Scope(desk.scope.team, reach=Reach.WHOLE_TEAM), note_id)
        print(f"deleted {note_id}")


async def _export(desk: Desk, arguments: argparse.Namespace) -> None:
    notes = await _in_reach(desk)
    data = "".join(f"{_json_line(note)}\n" for note in notes).encode()
    if arguments.file == "-":
        sys.stdout.buffer.write(data)
    else:
        _replace_file(Path(arguments.file), data)
    print(f"exported {counted(len(notes), 'note')} of team {desk.scope.team!r}", file=sys.stderr)


async def _import(desk: Desk, arguments: argparse.Namespace) -> None:
    reading = _read(desk, arguments.paths, arguments.encoding)
    notes, before = list(reading.notes.values()), await desk.notebook.everything(desk.scope.team)
    stored = 0
    try:
        while stored < len(notes):
            batch = notes[stored : stored + NOTES_A_WRITE]
            stored += (taken := await desk.notebook.put(desk.scope.team, batch))
            if taken < len(batch):
                raise NoteError(409, desk.notebook.full_message())
    except (NoteError, StoreUnavailable) as error:
        raise CommandError(
            f"{error}. {stored:,} of {len(notes):,} notes were stored; running the import again doubles none"
        ) from None
    keys = {(each.note.user, each.note.conversation, each.note.key) for each in notes if each.note.key}
    replaced = 0
    for old in before:
        if old.id in reading.notes:
            replaced += old.text != reading.notes[old.id].note.text
        elif (old.user, old.conversation, old.key) in keys:
            replaced += 1
        elif (old.user, old.conversation) == (desk.scope.user, desk.scope.conversation) and reading.outdates(old):
            replaced += await desk.notebook.delete(desk.scope, old.id)
    print(f"imported {counted(stored, 'note')}" + f", in place of {replaced:,} older" * bool(replaced))


def _read(desk: Desk, paths: Sequence[str], encoding: str | None) -> Reading:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise CommandError(f"there is no text encoding {encoding!r}") from None
    reading = Reading(desk.scope, desk.allow_contacts, encoding)
    try:
        for path in paths:
            if path == "-":
                reading.read_stream(sys.stdin.buffer.read(), "standard input")
            else:
                reading.read_path(Path(path))
    except ImportFailed as error:
        raise CommandError(f"{error}{'' if str(error).endswith('?') else '.'} Nothing was imported") from None
    for remark in reading.remarks:
        print(remark, file=sys.stderr)
    return reading


async def _in_reach(desk: Desk) -> list[Note]:
    """The operator reaches every note of the team, unless a user or a conversation is named."""
    narrowed = desk.scope.user or desk.scope.conversation
    return await (desk.notebook.list(desk.scope) if narrowed else desk.notebook.everything(desk.scope.team))


def _replace_file(path: Path, data: bytes) -> None:
    """An export that fails, or that finds nothing because of a mistyped team, leaves the last one whole."""
    if not data and path.is_file() and path.stat().st_size:
        raise CommandError(f"there are no notes here, so {path} was left as it is. Check --store and --team")
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.touch(mode=0o600)
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _show(notes: Sequence[Note], as_json: bool) -> None:
    if not notes:
        print("no notes found", file=sys.stderr)
    for note in notes:
        _print(_json_line(note) if as_json else _row(note))


def _print(line: str) -> None:
    """Notes come in any script, whatever the locale can encode."""
    sys.stdout.buffer.write(f"{line}\n".encode())


def _row(note: Note) -> str:
    owners = (("user", note.user), ("conversation", note.conversation))
    text = " ".join(note.text.split())
    row = f"{note.id}  {note.created.date()}  {note.kind:<10}  " + "".join(f"[{k} {v}] " for k, v in owners if v)
    row += text if len(text) <= PREVIEW_CHARS else text[:PREVIEW_CHARS] + "…"
    # A note must not be able to send commands to the terminal.
    return "".join(character if character.isprintable() else "?" for character in row)


def _json_line(note: Note) -> str:
    """Readable in any script. What UTF-8 cannot hold, and what some readers take for a line end, is escaped."""
    line = json.dumps(note.as_json(), ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", line)

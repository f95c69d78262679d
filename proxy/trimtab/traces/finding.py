"""Finds logs: in a folder that the user names, or where coding agents keep them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from trimtab.errors import UserError
from trimtab.telemetry.plain_text import counted, printable
from trimtab.traces.documents import TraceError, Warn
from trimtab.traces.records import NothingToRead, Record, read_records

_SUFFIXES = (".json", ".jsonl", ".ndjson")


def named_records(path: str, warn: Warn) -> Iterator[Record]:
    """Of a file, or of every log below a folder, oldest first. Agents keep other JSON beside their logs."""
    if path == "-" or not Path(path).is_dir():
        yield from read_records(path, warn)
        return
    files = _oldest_first(file for file in Path(path).rglob("*") if _is_json(file))
    others = []
    for file in files:
        try:
            yield from read_records(str(file), warn)
        except NothingToRead:
            others.append(file)
    if len(others) == len(files):
        raise TraceError(path, f"no {', '.join(_SUFFIXES)} file in this folder holds a request")
    if others:
        warn(f"skipped {counted(len(others), 'file')} with no request, such as {others[0]}")


def _is_json(file: Path) -> bool:
    # macOS puts a binary `._name` beside each file that it copies to another system.
    return file.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and not file.name.startswith(".")


def _oldest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(filter(Path.is_file, paths), key=lambda file: (file.stat().st_mtime, file))


def own_records(requests: int, warn: Warn) -> Iterator[Record]:
    """The newest logs that hold this many requests, oldest first. Nobody named them, so a bad one is only skipped."""
    variable, home = os.environ.get, Path.home()
    folders = {
        Path(variable("CLAUDE_CONFIG_DIR") or home / ".claude", "projects"): "**/*.jsonl",
        Path(variable("CODEX_HOME") or home / ".codex", "sessions"): "**/*.jsonl",
        Path(variable("GEMINI_CLI_HOME") or home, ".gemini/tmp"): "*/chats/**/*.json*",
        Path(variable("QWEN_RUNTIME_DIR") or variable("QWEN_HOME") or home / ".qwen", "projects"): "**/*.jsonl",
    }
    files = _oldest_first(
        file for folder, pattern in folders.items() for file in folder.glob(pattern) if _is_json(file)
    )
    logs, found, count = list[list[Record]](), len(files), 0
    while files and count < max(requests, 1):
        try:
            records = [record for record in read_records(str(files.pop()), warn) if record.logged.is_session]
        except NothingToRead:
            continue
        except TraceError as error:
            warn(f"skipped {error}")
            continue
        logs.append(records)
        count += sum(len(record.logged.turns) for record in records)
    where = " or ".join(str(folder) for folder in folders if not count or folder.is_dir())
    if not count:
        advice = "name a trace file, or `-` for standard input, or try: trimtab simulate --example"
        raise UserError(printable(f"found no log with a request in {where}: {advice}"))
    more = "; --requests N reads more" if files else ""
    warn(f"read the newest {found - len(files):,} of {counted(found, 'log')} in {where}{more}")
    for records in reversed(logs):
        yield from records

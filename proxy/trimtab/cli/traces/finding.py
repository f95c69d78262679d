"""Finds the user's own Claude Code and Codex logs."""

import os
from collections.abc import Iterator
from pathlib import Path

from trimtab.cli.options import CommandError
from trimtab.cli.plain_text import counted, printable
from trimtab.cli.traces.documents import TraceError, Warn
from trimtab.cli.traces.records import NothingToRead, Record, read_records


def own_records(requests: int, warn: Warn) -> Iterator[Record]:
    """The newest logs that hold this many requests, oldest first. Nobody named them, so a bad one is only skipped."""
    folders = [
        Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects"),
        Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "sessions"),
    ]
    files = [file for folder in folders for file in folder.rglob("*.jsonl") if file.is_file()]
    files.sort(key=lambda file: (file.stat().st_mtime, file))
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
    where = " or ".join(map(str, folders))
    if not count:
        advice = "name a trace file, or `-` for standard input, or try: trimtab simulate --example"
        raise CommandError(printable(f"found no log with a request in {where}: {advice}"))
    more = "; --requests N reads more" if files else ""
    warn(f"read the newest {found - len(files):,} of {counted(found, 'log')} in {where}{more}")
    for records in reversed(logs):
        yield from records

"""The sessions in opencode's SQLite file, in the shape that `opencode export` gives them."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from trimtab.dialects.codec import Json, as_object

SQLITE_HEADER = b"SQLite f"


def exported_sessions(path: Path) -> Iterator[Json]:
    """Raises sqlite3.Error for another program's database, and ValueError for a row that is not JSON."""
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        for (session,) in database.execute("SELECT id FROM session ORDER BY time_created, id").fetchall():
            parts = defaultdict(list)
            query = "SELECT id, message_id, data FROM part WHERE session_id = ? ORDER BY id"
            for part, message, data in database.execute(query, (session,)):
                parts[message].append(as_object(json.loads(data)) | {"id": part})
            query = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
            rows = database.execute(query, (session,))
            if messages := [{"info": json.loads(data), "parts": parts[message]} for message, data in rows]:
                yield {"info": {"id": session}, "messages": messages}

"""The store in Redis, which replicas on several machines may share."""

import secrets
from collections.abc import Callable, Mapping, Sequence

from trimtab.store import redis_scripts as scripts
from trimtab.store.base import Changes, NoteRow, Quota, escaped, unescaped
from trimtab.store.redis_ledger import RedisLedger
from trimtab.store.redis_link import FORMAT_KEY, Link, Word

DEADLINE_SECONDS = 0.5
CONNECTIONS = 32
# No chat request waits for the ledger, and one of its writes may hold megabytes of prompts.
LEDGER_DEADLINE_SECONDS = 3
LEDGER_CONNECTIONS = 4


class RedisStore:
    def __init__(self, url: str, on_error: Callable[[str], None]) -> None:
        self._link = Link(url, on_error, deadline=DEADLINE_SECONDS, connections=CONNECTIONS)
        self._run, self._script, self.address = self._link.run, self._link.script, self._link.address
        self.ledger = RedisLedger(Link(url, on_error, deadline=LEDGER_DEADLINE_SECONDS, connections=LEDGER_CONNECTIONS))

    async def check(self) -> None:
        await self._link.check()

    async def close(self) -> None:
        await self.ledger.close()
        await self._link.close()

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run("read", "MGET", *(_key("choice", key) for key in keys)) if keys else []

    async def write(self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes]) -> dict[str, bytes]:
        if not drafts and not pins:
            return {}
        keys = [FORMAT_KEY, *(_key("choice", key) for key in (*drafts, *pins))]
        held = await self._script("write", scripts.WRITE, keys, len(drafts), *drafts.values(), *pins.values())
        return {key: pins[key] if value is None else value for key, value in zip(pins, held, strict=True)}

    async def add(self, key: str, counts: Mapping[str, int]) -> None:
        if counts:
            words: list[Word] = [word for name, count in counts.items() for word in (escaped(name), str(count))]
            await self._script("add", scripts.ADD, [FORMAT_KEY, _key("counters", key)], *words)

    async def counters(self, key: str) -> dict[str, int]:
        flat = await self._run("counters", "HGETALL", _key("counters", key))
        return {unescaped(name): int(count) for name, count in zip(flat[::2], flat[1::2], strict=True)}

    async def put_notes(self, team: str, rows: Sequence[NoteRow], people: Quota, automatic: Quota) -> int:
        words: list[Word] = [people.notes, people.size, automatic.notes, automatic.size]
        for row in rows:
            words += (row.id, row.slot, "automatic" if row.automatic else "people", secrets.token_hex(8), row.body)
        return int(await self._script("put_notes", scripts.PUT_NOTES, _note_keys(team), *words))

    async def delete_note(self, team: str, note_id: str) -> bool:
        return bool(await self._script("delete_note", scripts.DELETE_NOTE, _note_keys(team), note_id))

    async def read_notes(self, team: str, ids: Sequence[str]) -> list[bytes | None]:
        return await self._run("read_notes", "HMGET", _key("notes", team), *ids) if ids else []

    async def withdrawn_notes(self, team: str, ids: Sequence[str]) -> frozenset[str]:
        found = await self._script("withdrawn_notes", scripts.WITHDRAWN, [_key("retired", team)], *ids)
        return frozenset(note_id.decode() for note_id in found)

    async def note_revision(self, team: str) -> str:
        revision: bytes = await self._script("note_revision", scripts.REVISION, [_key("journal", team)])
        return revision.decode()

    async def note_changes(self, team: str, since: str) -> Changes:
        keys = [_key("journal", team), _key("rows", team)]
        revision, ids, whole = await self._script("note_changes", scripts.CHANGES, keys, since)
        return Changes(revision.decode(), ids.decode().split(), bool(whole))


def _key(kind: str, name: str) -> str:
    return f"trimtab:{kind}:{escaped(name)}"


def _note_keys(team: str) -> list[str]:
    return [FORMAT_KEY, *(_key(kind, team) for kind in scripts.NOTE_KEYS)]

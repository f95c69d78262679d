"""The store in Redis, which replicas on several machines may share."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from trimtab.store import redis_faults, redis_keys
from trimtab.store import redis_scripts as scripts
from trimtab.store.base import DRAFT_SECONDS, Changes, Fault, NoteRow, Quota, escaped, unescaped
from trimtab.store.redis_clients import Word
from trimtab.store.redis_ledger import RedisLedger
from trimtab.store.redis_link import Link, Script
from trimtab.store.redis_url import read_url

DEADLINE_SECONDS = 0.5
CONNECTIONS = 32
# No chat request waits for the ledger, and one of its writes may hold megabytes of prompts.
LEDGER_DEADLINE_SECONDS = 3
LEDGER_CONNECTIONS = 4


class RedisStore:
    def __init__(self, url: str, on_error: Callable[[str], None], *, migrate: bool, serving: bool) -> None:
        parsed = read_url(url)
        self.address = parsed.address
        self._link = Link(parsed, on_error, migrate=migrate, deadline=DEADLINE_SECONDS, connections=CONNECTIONS)
        self._slow_link = Link(
            parsed, on_error, migrate=migrate, deadline=LEDGER_DEADLINE_SECONDS, connections=LEDGER_CONNECTIONS
        )
        self.ledger = RedisLedger(self._slow_link, serving=serving)

    async def check(self) -> None:
        await self._link.check()

    async def faults(self) -> list[Fault]:
        return await redis_faults.faults(self._slow_link)

    async def close(self) -> None:
        await self.ledger.close()
        await self._link.close()

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        groups = _by_tag(keys)
        if len(groups) > 1 and not self._link.has_slots:
            groups = [{key: name for group in groups for key, name in group.items()}]
        replies = await self._link.run("read", *(("MGET", *group.values()) for group in groups))
        found = {k: v for group, reply in zip(groups, replies, strict=True) for k, v in zip(group, reply, strict=True)}
        return [found[key] for key in keys]

    async def write(
        self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes], draft_seconds: int = DRAFT_SECONDS
    ) -> dict[str, bytes]:
        values, calls, pinned = {**pins, **drafts}, [], []
        for group in _by_tag([*drafts, *pins]):
            drafted = sum(key in drafts for key in group)
            words: list[Word] = [*(values[key] for key in group), drafted, draft_seconds]
            calls.append(Script(scripts.WRITE, list(group.values()), words))
            pinned += list(group)[drafted:]
        held = [value for reply in await self._link.run("write", *calls, writes=True) for value in reply]
        values |= {key: value for key, value in zip(pinned, held, strict=True) if value is not None}
        return {key: values[key] for key in pins}

    async def add(self, key: str, counts: Mapping[str, int]) -> None:
        if counts:
            words: list[Word] = [word for name, count in counts.items() for word in (escaped(name), str(count))]
            await self._link.one("add", Script(scripts.ADD, [redis_keys.counters(key)], words), writes=True)

    async def counters(self, key: str) -> dict[str, int]:
        flat = await self._link.one("counters", ("HGETALL", redis_keys.counters(key)))
        return {unescaped(name): int(count) for name, count in zip(flat[::2], flat[1::2], strict=True)}

    async def put_notes(self, team: str, rows: Sequence[NoteRow], people: Quota, automatic: Quota) -> int:
        words: list[Word] = [people.notes, people.size, automatic.notes, automatic.size]
        for row in rows:
            words += (row.id, row.slot, "automatic" if row.automatic else "people", secrets.token_hex(8), row.body)
        return await self._change_notes("put_notes", scripts.PUT_NOTES, team, words)

    async def delete_note(self, team: str, note_id: str) -> bool:
        return bool(await self._change_notes("delete_note", scripts.DELETE_NOTE, team, [note_id]))

    async def read_notes(self, team: str, ids: Sequence[str]) -> list[bytes | None]:
        keys = await self._note_keys("read_notes", team, "notes")
        return await self._link.one("read_notes", ("HMGET", *keys, *ids)) if ids else []

    async def withdrawn_notes(self, team: str, ids: Sequence[str]) -> frozenset[str]:
        keys = await self._note_keys("withdrawn_notes", team, "retired")
        found = await self._link.one("withdrawn_notes", Script(scripts.WITHDRAWN, keys, ids))
        return frozenset(note_id.decode() for note_id in found)

    async def note_revision(self, team: str) -> str:
        keys = await self._note_keys("note_revision", team, "changes")
        revision: bytes = await self._link.one("note_revision", Script(scripts.REVISION, keys))
        return revision.decode()

    async def note_changes(self, team: str, since: str) -> Changes:
        keys = await self._note_keys("note_changes", team, "changes", "rows")
        revision, ids, whole = await self._link.one("note_changes", Script(scripts.CHANGES, keys, [since]))
        return Changes(revision.decode(), ids.decode().split(), bool(whole))

    async def _change_notes(self, operation: str, source: str, team: str, words: Sequence[Word]) -> int:
        keys = await self._note_keys(operation, team, *redis_keys.NOTE_KINDS)
        return int(await self._link.one(operation, Script(source, keys, words), writes=True))

    async def _note_keys(self, operation: str, team: str, *kinds: str) -> list[str]:
        layout = await self._link.layout(operation)
        return [layout.notes(kind, team) for kind in kinds]


def _by_tag(keys: Iterable[str]) -> list[dict[str, str]]:
    """For each hash tag, its keys in their order, with their names in Redis."""
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        tag, name = redis_keys.pin(key)
        groups[tag][key] = name
    return list(groups.values())

"""Looks for what makes a Redis lose notes or refuse calls, though it answers."""

import re
from collections.abc import Iterator

from trimtab.store import redis_keys as keys
from trimtab.store.base import Fault
from trimtab.store.redis_link import Link
from trimtab.store.redis_migration import new_name

_TYPES = {
    r"pin.*": "string",
    r"counters:.*": "hash",
    r"ledger-teams": "set",
    **{rf"\{{notes:.*\}}:{kind}": its_type for kind, its_type in keys.NOTE_KINDS.items()},
    r"\{ledger:.*?\}:(all|user|conversation|rank):.*": "zset",
    r"\{ledger:.*?\}:receipt:.*": "string",
    r"\{ledger:.*": "hash",
}


async def faults(link: Link) -> list[Fault]:
    layout = await link.layout("check")
    found = [fault for info in await link.on_primaries("check", "INFO") for fault in _in_settings(info.decode())]
    async for names in link.scan("check", "trimtab:*"):
        expected = {name: wanted for name in names if (wanted := _type_of(new_name(name) or name))}
        held = await link.run("check", *(("TYPE", name) for name in expected))
        for (name, wanted), kind in zip(expected.items(), map(bytes.decode, held), strict=True):
            if kind not in (wanted, "none"):
                what = f"the key {name.decode(errors='replace')} is corrupt: it holds a {kind}, not a {wanted}"
                found.append(Fault(what, "Restore it from a backup, or delete it."))
        if not isinstance(layout, keys.Layout1) and any(map(new_name, names)):
            remedy = f"To save their notes, copy them to another Redis, set {keys.FORMAT} to 1 there, and export."
            found.append(Fault("it holds keys of format 1 beside those of format 2, and nothing reads them", remedy))
    return list(dict.fromkeys(found))


def _type_of(key: bytes) -> str | None:
    name = key.decode(errors="replace")
    return next((kind for form, kind in _TYPES.items() if re.fullmatch(keys.PREFIX + form, name, re.DOTALL)), None)


def _in_settings(info: str) -> Iterator[Fault]:
    facts = dict(line.partition(":")[::2] for line in info.splitlines())
    limit, policy = int(facts.get("maxmemory", 0)), facts.get("maxmemory_policy", "")
    if limit and policy.startswith("allkeys"):
        what = f"its maxmemory-policy, {policy}, evicts notes and parts of the ledger"
        yield Fault(what, "Set it to volatile-ttl or noeviction.")
    elif limit and policy == "noeviction" and int(facts.get("used_memory", 0)) >= limit:
        yield Fault("it is full, and refuses writes", "Raise maxmemory, or set maxmemory-policy to volatile-ttl.")
    if facts.get("role") == "slave":
        yield Fault("it is a replica, and refuses writes", "Name its primary, or use redis+sentinel://.")
    if "err" in (facts.get("aof_last_write_status"), facts.get("rdb_last_bgsave_status")):
        yield Fault("its last write to the disk failed", "Its log says why.")

"""The names of the keys in Redis.

Redis Cluster puts a key in the slot of its hash tag: the part between its first pair of braces. Keys that one script
uses share a tag: a conversation's journal, a team's notes, a team's ledger.
"""

import re
import zlib

from trimtab.store.base import escaped

FORMAT = "trimtab:format"
MIGRATING = f"trimtab:{{{FORMAT}}}:migrating"  # in the slot of FORMAT
PREFIX = "trimtab:v2:"

# The keys of one team's notes, in the order that the scripts take them, with their types.
NOTE_KINDS = {
    "notes": "hash",
    "rows": "hash",
    "slots": "hash",
    "automatic": "zset",
    "totals": "hash",
    "retired": "hash",
    "retired-at": "zset",
    "changes": "stream",
}
# A team's hashes with a field for each pool of its ledger, in the order that the scripts take them.
POOL_FIGURES = ("ages", "limits", "sizes", "watermarks", "held-until")
# Drafts and pins with no tag of their own share this many, so a call sends few commands however many keys it has.
SHARED_TAGS = 64

_TAG = re.compile(r"[^{]*\{([^}]+)\}")


def pin(key: str) -> tuple[str, str]:
    """The hash tag of a draft or pin, and its key."""
    name = escaped(key)
    if own := _TAG.match(name):
        return own[1], f"{PREFIX}pin:{name}"
    tag = str(zlib.crc32(name.encode()) % SHARED_TAGS)
    return tag, f"{PREFIX}pin{{{tag}}}:{name}"


def counters(key: str) -> str:
    return f"{PREFIX}counters:{escaped(key)}"


def team_of(pool: str) -> str:
    return pool.partition(":")[2]


class Layout:
    """Where notes and the ledger are."""

    ledger_teams: str | None = f"{PREFIX}ledger-teams"  # a set, since no one slot could list every team's pools

    def notes(self, kind: str, team: str) -> str:
        return f"{PREFIX}{{notes:{escaped(team)}}}:{kind}"

    def ledger(self, team: str) -> str:
        """What the keys of a team's ledger start with."""
        return f"{PREFIX}{{ledger:{team}}}:"


class Layout1(Layout):
    """Where format 1 has them: for the migration, and for commands that read a store without migrating it."""

    ledger_teams = None

    def notes(self, kind: str, team: str) -> str:
        return f"trimtab:{'journal' if kind == 'changes' else kind}:{escaped(team)}"

    def ledger(self, team: str) -> str:
        return "trimtab:ledger:"

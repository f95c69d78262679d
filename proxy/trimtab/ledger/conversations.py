"""A conversation's totals, as its row in the ledger holds them."""

from typing import Any, NamedTuple

from trimtab.ledger.layout import REVEALED
from trimtab.ledger.totals import Totals
from trimtab.store.ledger_rows import Row
from trimtab.telemetry.record import iso_time


class ConversationTotals(NamedTuple):
    team: str
    user: str
    conversation: str
    model: str  # of its latest request
    first: int
    last: int
    totals: Totals
    agent: str = ""
    project: str = ""
    beyond_period: bool = False  # the totals are of its whole life, since the period's own rows have given way

    @property
    def key(self) -> str:
        return f"{self.conversation}\n{self.user}"

    def as_json(self) -> dict[str, Any]:
        names = ("conversation", "team", "user", "model", "agent", "project", "beyond_period")
        times = {"first": iso_time(self.first), "last": iso_time(self.last)}
        return {name: getattr(self, name) for name in names} | self.totals.as_json() | times


def conversation_of(team: str, row: Row) -> ConversationTotals:
    """Its agent and project are those that most of its requests revealed."""
    revealed = sorted((count, name) for name, count in row.counts.items() if "=" in name)
    labels = dict(name.split("=", 1) for _, name in revealed)
    agent, project = (labels.get(name, "") for name in REVEALED)
    totals = Totals({name: count for name, count in row.counts.items() if "=" not in name})
    name = row.key.partition("\n")[0]
    return ConversationTotals(team, row.user, name, row.body.decode(), row.first, row.time, totals, agent, project)

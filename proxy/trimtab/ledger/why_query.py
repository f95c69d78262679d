"""Reads what `why` needs from the ledger: the period's totals, its dearest conversations, and a sample of requests."""

from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.totals import Totals
from trimtab.ledger.why import Why, explain
from trimtab.store.ledger_rows import add_counts

CONVERSATIONS = 100
# The sample is the newest requests of all, and those of the dearest conversations.
NEWEST_REQUESTS, SAMPLED_CONVERSATIONS, REQUESTS_EACH = 200, 5, 100


async def read_why(reader: LedgerReader, viewer: Viewer, since: int, totals: Totals | None = None) -> Why:
    """`totals` spares a caller that has them a second reading."""
    newest, _ = await reader.requests(viewer, NEWEST_REQUESTS, since)
    if viewer.conversation:
        owners = sorted({(record.team, record.user) for record in newest})
        found = [await reader.conversation(*owner, viewer.conversation, since) for owner in owners]
        totals = Totals()
        for one in filter(None, found):
            add_counts(totals.counts, one.totals.counts)
        return explain(totals, newest, [(viewer.conversation, totals)])
    totals = totals or (await reader.summary(viewer, since)).totals
    dearest = await reader.top_conversations(viewer, "cost", CONVERSATIONS, since)
    sample = {record.id: record for record in newest}
    for one in dearest[:SAMPLED_CONVERSATIONS]:
        own, _ = await reader.requests(Viewer([one.team], one.user, one.conversation), REQUESTS_EACH, since)
        sample |= {record.id: record for record in own}
    return explain(totals, sample.values(), [(one.conversation, one.totals) for one in dearest])

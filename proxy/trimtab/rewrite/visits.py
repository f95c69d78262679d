"""How a client comes back: how soon, how often, and what it changes of the request before. The cache depends on that.

A visit is stored under its request's stem, so the next request finds it even if the client has reworded the ending or
the system prompt.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile

from msgspec import Struct, structs

from trimtab.conversation.model import Conversation, digest_of
from trimtab.conversation.stems import stems_of
from trimtab.providers.makers import FIVE_MINUTES, HOUR

# A bound: how many of an ending's last messages are compared with what the next request has there.
COMPARED_MESSAGES = 8
# The requests of a conversation that an agent's counts tell apart. One that gets further is likely to go on.
COUNTED_REQUESTS = ("firsts", "seconds", "thirds")


class Counts(Struct, frozen=True, omit_defaults=True):
    """Of one conversation, or of all of an agent's. A stored format."""

    firsts: int = 0  # requests that continue none that we know
    seconds: int = 0  # requests that continue one of those within an hour
    thirds: int = 0
    pauses: int = 0  # waits within a conversation that only an hour's entry outlasts, with its renewals
    absences: int = 0  # longer ones
    returns: int = 0  # conversations that began after such a pause in the use of their tools and system prompt
    late_returns: int = 0  # and after such an absence
    # The requests that changed these parts of the one before. For an agent, only second requests are counted.
    changed_endings: int = 0
    changed_systems: int = 0  # or the tools, which come before it
    changed_tools: int = 0


class Sketch(Struct, frozen=True, array_like=True):
    """Of a list of tools or of lines: one byte of a hash for each stretch of it. A stored format."""

    length: int = 0
    stretches: bytes = b""


class Visit(Struct, frozen=True, omit_defaults=True):
    """One request, and what its conversation has shown up to it. A stored format."""

    at: float = 0.0
    requests: int = 1  # in this conversation so far
    tools: bytes = b""
    system: bytes = b""
    tools_sketch: Sketch = Sketch()  # these two name the place of a change
    system_sketch: Sketch = Sketch()
    ending: tuple[bytes, ...] = ()
    passing: int = 1  # how many messages the client changed when it last changed an ending
    long: int = 0  # how many of its prompt's leading entries lie in a long-lived entry of the cache
    renewed_at: float = 0.0  # when that entry was last kept warm
    own: Counts = Counts()
    agent: Counts = Counts()  # as they stood when the conversation began
    shares_stem: bool = False  # a request with this stem and another ending came just before it
    changed_ending: bool = False  # the previous request's ending did not come back as it was
    opened_ago: float | None = None  # the seconds since any request had these tools and this system prompt


def visit_of(
    conversation: Conversation,
    now: float,
    previous: Visit | None,
    sibling: Visit | None,
    opened_at: float | None,
    warm_seconds: int = 0,
) -> tuple[Visit, Counter[str]]:
    """This request's visit, and what it adds to its agent's counts.

    `sibling`: the last visit with the same stem. `opened_at`: when these tools and this system prompt were last sent.
    `warm_seconds`: for how long renewals keep a long-lived entry.
    """
    messages, stems = conversation.messages, stems_of(conversation.messages)
    visit = Visit(
        now,
        opened_ago=None if opened_at is None else now - opened_at,
        tools=conversation.toolset.digest,
        system=digest_of(*(message.digest for message in messages[: stems.system])),
        ending=tuple(message.digest for message in messages[stems.own :][-COMPARED_MESSAGES:]),
    )
    if sibling and (sibling.tools, sibling.system) != (visit.tools, visit.system):
        sibling = None
    is_recent = sibling is not None and now - sibling.at <= FIVE_MINUTES
    is_retry = is_recent and sibling is not None and sibling.ending == visit.ending
    visit = structs.replace(visit, shares_stem=is_recent and not is_retry)
    if previous is None:
        return visit, Counter(firsts=int(not is_retry)) + _wait(visit.opened_ago or 0, "returns", "late_returns")

    # After a retry, or a reply that was asked for again, the cache was last used by the sibling.
    idle = now - max(previous.at, sibling.at if sibling else 0)
    resent = [message.digest for message in messages[stems.previous : stems.previous_end]]
    passing = _passing(previous.ending, resent)
    waits = _wait(idle, "pauses", "absences", warm_seconds)
    changes = +Counter(
        changed_endings=int(passing > 0),
        changed_systems=int((previous.tools, previous.system) != (visit.tools, visit.system)),
        changed_tools=int(previous.tools != visit.tools),
    )
    own = counts_from(Counter(structs.asdict(previous.own)) + waits + changes)
    visit = structs.replace(
        visit, requests=previous.requests + 1, passing=passing or previous.passing, own=own, agent=previous.agent
    )
    is_alive = min(idle, now - previous.renewed_at) <= HOUR if previous.renewed_at else idle <= HOUR
    visit = structs.replace(
        visit, changed_ending=passing > 0, long=previous.long if is_alive and not changes["changed_systems"] else 0
    )
    if is_retry:
        return visit, Counter()
    if visit.requests <= len(COUNTED_REQUESTS) and idle <= HOUR:
        waits += Counter({COUNTED_REQUESTS[visit.requests - 1]: 1}) + (changes if visit.requests == 2 else Counter())
    return visit, waits


def unknown_visit(conversation: Conversation) -> Visit:
    """For when the store is out of reach: a history is taken to be that of a conversation which goes on."""
    stems = stems_of(conversation.messages)
    return Visit(requests=len(COUNTED_REQUESTS) if stems.own > stems.system else 1)


def counts_from(counters: Mapping[str, int]) -> Counts:
    return Counts(**{name: counters.get(name, 0) for name in Counts.__struct_fields__})


def _wait(idle: float, pause: str, absence: str, warm_seconds: int = 0) -> Counter[str]:
    return Counter([absence] if idle > HOUR + warm_seconds else [pause] if idle > FIVE_MINUTES else [])


def _passing(ending: Sequence[bytes], resent: Sequence[bytes]) -> int:
    """How many of an ending's last messages did not come back as they were."""
    kept = set(resent)
    return len(ending) - len(list(takewhile(kept.__contains__, ending)))

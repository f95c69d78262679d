"""Every way in which a prompt differs from the client's history, as values.

The journal stores these and applies them again, so they are a stored format: add fields with defaults, and rename none.
An edit names its place by the index of a slot at the time that it applies. It carries the finished text and its size,
so no writer, tuning or tokenizer runs again, and a release that words things otherwise changes nothing that was sent.
"""

from typing import Any

from msgspec import Struct

from trimtab.rewrite.agent_stats import AgentStats


class _Edit(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class Open(_Edit, frozen=True):
    """Begins a conversation, with what its agent's earlier runs showed."""

    stats: AgentStats


class Arrive(_Edit, frozen=True):
    """The client's messages up to `end` join the prompt as they are. They are one step."""

    end: int
    tokens: tuple[int, ...]  # of each


class Send(_Edit, frozen=True):
    """The prompt goes upstream, so any later change to it is a break."""

    anchor: int = 0  # how many leading slots a breakpoint of ours closed


class Keep(_Edit, frozen=True):
    """A result holds rules or a person's words, which no later cut removes."""

    at: int
    digests: tuple[bytes, ...]  # by which a second copy is known
    parts: tuple[str, ...] = ()  # empty if the whole result stays


class Compact(_Edit, frozen=True):
    """A result says the same in other words, or points at earlier results for some of it."""

    at: int
    text: str
    tokens: int
    output: str | None = None  # with no pointers in it, where that differs from `text`
    points_at: tuple[str, ...] = ()
    refetched: bool = False
    quotes: tuple[int, ...] = ()  # other messages of the client's, whose text it holds


class Clear(_Edit, frozen=True):
    """A result gives way to a mark and an excerpt."""

    at: int
    text: str
    tokens: int


class Cut(_Edit, frozen=True):
    """A result or a user's message loses a part, with a mark at each gap."""

    at: int
    text: str
    tokens: int
    for_good: bool = False  # a later cut starts from this text


class DropImages(_Edit, frozen=True):
    at: int
    mark: str


class Block(_Edit, frozen=True):
    """Whole steps give way to one shortened transcript."""

    start: int
    stop: int
    text: str  # empty where only hidden turns go
    tokens: int
    ref: str
    finished: bool = False  # it is as short as a block gets, and is never written again


class Recap(_Edit, frozen=True):
    """Whole steps are collapsed, and the one recap that stands for all such steps is shown anew."""

    spans: tuple[tuple[int, int], ...]  # of the slots that go, in order
    host: int  # of the slots that are left, the one that shows the recap
    text: str
    ref: str
    limit: int | None = None  # of the prompt, which bounds what the recap remembers of these steps
    new_host: bool = False  # no message can show it, so one is inserted


class Note(Struct, frozen=True):
    """A note, as it read when it was picked."""

    id: str
    kind: str
    text: str


class Enrich(_Edit, frozen=True):
    """What the recap takes from outside the history."""

    task_state: tuple[Note, ...]
    summary: str  # a model's
    summarised_until: int


class RestoreTask(_Edit, frozen=True):
    """A chat has become an agent's run, so its collapsed opening comes back."""


class Attach(_Edit, frozen=True):
    """A user's message shows these notes, in place of any that it showed."""

    at: int
    notes: tuple[Note, ...] = ()
    heading: str = ""


class Annotate(_Edit, frozen=True):
    """A user's message is followed by this text of ours, in place of any that followed it."""

    at: int
    text: str = ""
    quotes: tuple[int, ...] = ()  # the client's messages that it quotes


class OwnTool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Listed(Struct, frozen=True, array_like=True, omit_defaults=True):
    tool: int | OwnTool  # the client's tools go by their places in its list
    after: int | None = None  # the slot after which it joins; None for the list that opens the prompt


class Pruning(Struct, frozen=True, omit_defaults=True):
    active: bool = False
    forced: bool = False  # by the window or `tools.max`, and not because it pays
    varies: bool = False  # the opening list has tools picked for this run alone
    has_grown: bool = False  # at the cost of a break
    found: tuple[str, ...] = ()  # by the model's searches
    demanded: tuple[str, ...] = ()  # by `tool_choice`, though the policy never offers them


class SetTools(_Edit, frozen=True):
    toolset: bytes  # the digest of the client's list
    listed: tuple[Listed, ...] | None = None  # None for all of the client's, in their order
    slim: bool = False
    pruning: Pruning = Pruning()


class OwnCall(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: str
    id: str
    answer: str = ""
    ref: str = ""  # of what it fetched
    media_from: tuple[int, ...] = ()  # the client's messages whose images it shows again


class Hide(_Edit, frozen=True):
    """A turn in which the model called our tools joins the prompt, with its answers. The client never has it."""

    wire: bytes  # as its dialect wrote it down
    text: str
    calls: tuple[OwnCall, ...]
    signed: bool = False


class DropThinking(_Edit, frozen=True):
    """The turns from this slot on lose their signed thinking."""

    start: int


class Anchor(_Edit, frozen=True):
    """The next break by choice leaves the steps up to this one alone, so they are worth a breakpoint."""

    step: int


class MissCut(_Edit, frozen=True):
    """A cut would have paid, had our tools been on offer from the start. The agent's later runs open with them."""


Edit = (
    Open | Arrive | Send | Keep | Compact | Clear | Cut | DropImages | Block | Recap | Enrich | RestoreTask | Attach
    | Annotate | SetTools | Hide | DropThinking | Anchor | MissCut
)  # fmt: skip


class Change(Struct, frozen=True, omit_defaults=True):
    """Edits that are made together, for one reason."""

    edits: tuple[Edit, ...]
    stage: str = ""  # its label in decisions, and in the metric of removed tokens
    reason: str = ""  # as people read it; empty for a change that they need not see
    cause: str = ""  # the label of the break, if it makes one

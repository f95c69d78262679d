"""What a step's rewrite takes from outside the history. The store pins these, so their fields are a stored format."""

from msgspec import Struct, field

from trimtab.providers.provider import Provider


class AgentStats(Struct, frozen=True, omit_defaults=True):
    """What an agent's earlier runs showed."""

    runs: int = 0
    reached: tuple[int, ...] = ()  # how many runs came as far as each milestone of agent_stats.py
    tools: tuple[tuple[str, int], ...] = ()  # how many runs called each tool
    runs_cut: int = 0
    rare_calls: int = 0  # the counts of the tools that `tools` has no room for
    missed_calls: int = 0  # the counts where the tool had been pruned


class Attachment(Struct, frozen=True):
    """A note, as it read when it was picked."""

    id: str
    kind: str
    text: str


class OwnCall(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: str
    id: str = ""
    # Only an answer that the history cannot give again is kept, so no result is ever stored.
    answer: str | None = None


class HiddenTurn(Struct, frozen=True, omit_defaults=True):
    calls: tuple[OwnCall, ...]
    wire: bytes  # empty if the turn may not be stored: then only the tools that it found come back
    text: str = ""
    limit: int | None = None
    slack: int = 0
    signed: bool = False  # the model signed its thinking in this turn
    drop_thinking: bool = False  # as in `Choice`, for the request that follows this turn
    deferred: bool = False  # it came beside the client's calls, so its answers are first sent with the next step


class Choice(Struct, frozen=True, omit_defaults=True):
    limit: int | None = None  # the most tokens, by our count, that leave the reply its room
    chosen_tools: tuple[str, ...] = ()
    stats: AgentStats | None = field(default=None, name="habits")
    notes: tuple[Attachment, ...] = ()
    task_state: tuple[Attachment, ...] | None = None  # constraints and plan steps, for the recap
    summary: str = ""  # a model's, of all that is folded
    hidden: tuple[HiddenTurn, ...] = ()
    slack: int = 0  # how far past `limit` the window still takes it, with less room for the reply
    provider: Provider | None = None  # from this step on
    expired: bool = False  # the pause before this request outlasted the cache, so a break is free
    hold: bool = False  # no break by choice: the conversation is losing money, or the cache is not what we think
    drop_thinking: bool = False  # the upstream no longer accepts the history's signed thinking

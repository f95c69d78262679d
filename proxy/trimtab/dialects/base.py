"""What the one chat path needs from a wire format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from trimtab.conversation.model import Call, Conversation, Prompt
from trimtab.dialects.codec import Json
from trimtab.dialects.framing import Framer, SSEFramer
from trimtab.providers.models import Caching, Route

Headers = Sequence[tuple[bytes, bytes]]


class Unreadable(Exception):
    """The body is not a request that we understand, so it goes to the upstream as it is. Holds no user text."""


class ProxyError(Exception):
    """An answer of our own, which each dialect words in its clients' error shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


@dataclass(frozen=True, slots=True)
class Transport:
    """How an endpoint carries a reply."""

    framing: type[Framer] = SSEFramer
    error: Callable[[ProxyError], Json] = lambda error: {"error": error.message}
    reply_key: str = ""  # the member of each event that holds the format's own object, where the endpoint wraps it


@dataclass(frozen=True, slots=True)
class Usage:
    """As the upstream reported it. None is not zero: it means that the upstream did not say."""

    prompt: int | None = None  # the whole prompt, cached parts included
    completion: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    long_cache_write: int | None = None  # the part of `cache_write` that was written to last 1 hour, or 12
    summed: bool = False  # over several passes of the model, as with a server's own tools
    model: str = ""  # these four choose the prices
    tier: str = ""
    speed: str = ""
    region: str = ""
    searches: int = 0  # of the web, by the provider
    passes: "tuple[Usage, ...]" = ()  # the provider's own, which the counts above leave out
    cost: float | None = None  # in dollars, where a gateway states it


@dataclass(frozen=True, slots=True)
class Overrides:
    """Changes to a request beside its prompt."""

    num_ctx: int | None = None  # only where the dialect can set the window
    reply_allowance: int | None = None  # lowers a limit that the client set, under the name that it used
    final_round: bool = False  # the model has used up its hidden rounds: forbid calls, where the dialect can
    ask_usage: bool = True  # ask for a stream's usage, where the dialect leaves it out by default
    # The key that places `Prompt.breakpoints`: "cache_control", "prompt_cache_breakpoint", or "" to place none.
    breakpoint_key: str = ""
    renews: bool = False  # it only renews the cache, so ask for no reply; only where the request `can_renew`


@dataclass(frozen=True, slots=True)
class Round:
    """One upstream reply, read to its end."""

    complete: bool  # the upstream ended it properly
    usage: Usage = Usage()
    text: str = ""
    client_calls: tuple[Call, ...] = ()
    own_calls: tuple[Call, ...] = ()
    # The turn that made `own_calls`, for `Entry.wire`. Beside client calls, it holds only ours and their places.
    wire: bytes = b""
    failed: bool = False  # the upstream itself sent an error event

    @property
    def is_signed(self) -> bool:
        """Whether `wire` holds thinking with Anthropic's signature."""
        return any(sign in self.wire for sign in (b'"signature":', b'"redacted_thinking"', b'"reasoning.encrypted"'))

    @property
    def only_own_calls(self) -> bool:
        """Whether the model waits for our answers, with nothing yet for the client to do."""
        return self.complete and bool(self.own_calls) and not self.client_calls


@dataclass(frozen=True, slots=True)
class Rejection:
    """An upstream's error, given before any of its reply."""

    status: int
    headers: Sequence[tuple[bytes, bytes]]
    body: bytes
    error: bytes = b""  # where the status is 200, the error that the body opens with


class Reply(Protocol):
    """Splices one or more upstream replies into the client's one response, hiding calls of our own tools.

    With nothing to hide or restate, the client gets the upstream's bytes as they come.
    """

    def feed(self, chunk: bytes) -> bytes:
        """Takes the next bytes of a 2xx body, cut anywhere, and gives what the client may have now."""

    @property
    def ended(self) -> bool:
        """Whether the round's end marker has been fed."""

    def end_round(self) -> Round:
        """The upstream's body has ended. Another `feed` starts the next round."""

    def finish(self) -> bytes:
        """What was held back, with one end marker if the last round was complete. Unstreamed: the whole body."""

    def abort(self, error: ProxyError) -> bytes:
        """Ends a stream with an error that the client's SDK raises, and with no end marker."""


@dataclass(slots=True, kw_only=True)
class ChatRequest(ABC):
    body: bytes
    conversation: Conversation
    model: str
    stream: bool
    user: str = ""
    reply_allowance: int | None = None
    num_ctx: int | None = None  # only where the upstream heeds it
    # Ollama's `options`, `keep_alive`, `think` and `shift`: a side call without them would reload the model.
    runner_fields: Mapping[str, Any] = field(default_factory=dict)
    endpoint_fields: Mapping[str, Any] = field(default_factory=dict)  # what any request to its endpoint must repeat
    transport: Transport = field(default_factory=Transport)
    is_for_claude: bool = False  # its endpoint serves no other model
    adds_tools: bool = False  # whether `Offer.after` has an effect
    bypass: str = ""  # why it cannot be guarded or cut: "server_history", "background" or "no_prompt"
    advice: str = ""  # what the client can do to be guarded, worded to follow "To guard it, "; empty if all is well
    editable: bool = True  # False for one flat prompt, which is only guarded
    stored: bool = False  # the upstream keeps the reply for a client to continue from
    # Stored, and nothing shows yet that this client resends its history. If the upstream does store, offer no own
    # tools: a stored reply can end in one of our calls.
    may_continue: bool = False
    compacting: bool = False  # the agent asks for a summary that will replace its history
    continues: bool = False  # of a history on the server: its new results may be compacted
    must_repeat: bool = False  # it holds a token that is valid only with the prompt of an earlier request
    foreign_fields: frozenset[str] = frozenset()  # the names in every `Message.foreign`
    caching: Caching = field(default_factory=Caching)

    @property
    def can_renew(self) -> bool:
        """Whether the provider documents a way to send it again for no reply, which renews its cache."""
        return False

    def route(self, local: bool, upstream: str) -> Route:
        """What this request shows of the way to its model, for `describe`."""
        signed = any(message.signature for message in self.conversation.messages)
        return Route(local, upstream, self.adds_tools, signed, self.caching, self.is_for_claude)

    def headers(self, prompt: Prompt, headers: Headers) -> Headers:
        """The client's headers, with whatever the body that `render` gives for this prompt needs beside them."""
        return headers

    @abstractmethod
    def render(self, prompt: Prompt, overrides: Overrides) -> bytes:
        """The body for this prompt. Untouched messages and unknown fields keep their bytes.

        Also asks for usage and forbids truncation, where the dialect can. Not called when nothing changes.
        """

    @abstractmethod
    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        """`rendered`: the body came from `render` with `Overrides.ask_usage`, so usage that the client did not ask for
        is hidden. Pass False where `ask_usage` was off.

        `reported_prompt` replaces the prompt size in the usage that the client sees.
        """


@dataclass(frozen=True, slots=True)
class SideCall:
    """A question of our own to the model, with a clean window."""

    model: str
    instruction: str
    text: str
    max_tokens: int
    runner_fields: Mapping[str, Any] = field(default_factory=dict)
    target: str = ""  # the client's own path and query; empty for the dialect's usual path
    other_model: bool = False  # than the client's, which `target` may name
    refusal: str = ""  # what the upstream said to an earlier try
    endpoint_fields: Mapping[str, Any] = field(default_factory=dict)


class Dialect(Protocol):
    """A format at an endpoint. `endpoints.Endpoint` is the one implementation."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str:
        """Its usual one."""

    @property
    def sets_window(self) -> bool:
        """Whether `Overrides.num_ctx` has an effect."""

    @property
    def required_headers(self) -> Headers:
        """What a request of our own needs, unless the client's headers have it."""

    def parse(self, body: bytes, path: str = "") -> ChatRequest:
        """Some APIs put the model in `path`. Raises `Unreadable`, or `ProxyError` past a limit."""

    def parse_roughly(self, body: bytes, path: str = "") -> ChatRequest:
        """For when `parse` has a fault: all the prompt's text as one message, good only for its size."""

    def side_call(self, ask: SideCall) -> tuple[str, Json]:
        """The target and the body of an unstreamed request."""

    def read_reply(self, body: bytes) -> Round:
        """Reads the reply to a side call."""

    def error_body(self, error: ProxyError) -> bytes: ...

    def error_headers(self, error: ProxyError) -> Headers: ...

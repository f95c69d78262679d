"""Every policy key, declared once. The file reader, the JSON Schema and the reference page are built from these."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from trimtab.policy import times

OwnTool = Literal["recall", "find_tools", "remember", "ask"]

Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]
Size = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Price = Annotated[float, Meta(ge=0, le=100)]
Dollars = Annotated[float, Meta(ge=0, le=100_000)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(gt=0, le=3600)]
Name = Annotated[str, Meta(min_length=1)]
# The title of a patterned string is what an error says was expected.
Url = Annotated[str, Meta(title="an http(s) URL", pattern=r"^https?://[^\s/?#][^\s]*$")]
Sha256 = Annotated[str, Meta(title="a SHA-256 hash (64 hex digits)", pattern=r"^[0-9a-fA-F]{64}$")]
Time = Annotated[str, Meta(title="a time such as 90m or 2h, up to 24h", pattern=times.PATTERN)]
Variable = Annotated[str, Meta(title="the name of an environment variable", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def _doc(text: str) -> Meta:
    return Meta(description=text)


class CachePolicy(Struct, frozen=True):
    """How the upstream's prompt cache is used, and what it costs, which decides when editing old messages pays."""

    rule: Annotated[
        Literal["auto", "marks", "message_ends", "prefix", "none"],
        _doc("What the cache serves after an edit. `auto` goes by the model's maker."),
    ] = "auto"
    read_price: Annotated[
        Literal["auto"] | Price,
        _doc("Price of a cached token, where a plain one costs 1. `auto` is the model's own, and 0 locally."),
    ] = "auto"
    write_price: Annotated[
        Literal["auto"] | Price, _doc("Price of a fresh token: 1.25 where writing the cache costs extra.")
    ] = "auto"
    mark: Annotated[
        Literal["auto", "off"],
        _doc("Whether to add the breakpoints that a client leaves out, where its prompt will be read again."),
    ] = "auto"
    lifetime: Annotated[
        Literal["auto", "client"],
        _doc("`auto` asks Claude to cache for an hour where pauses make that pay. No lifetime is ever shortened."),
    ] = "auto"
    keep_warm: Annotated[
        Literal["off"] | Time,
        _doc("For how long an idle conversation's 1-hour entry on Claude is renewed. Each renewal costs a cache read."),
    ] = "off"
    breaks: Annotated[
        Literal["when_it_pays", "always"], _doc("`always` applies the limits on every step, whatever it costs.")
    ] = "when_it_pays"


class PricesPolicy(Struct, frozen=True):
    """What the model costs, for the figures in dollars. `auto` goes by the model's name."""

    input: Annotated[Literal["auto"] | Dollars, _doc("US dollars a million plain input tokens.")] = "auto"
    output: Annotated[Literal["auto"] | Dollars, _doc("US dollars a million output tokens.")] = "auto"


class BudgetPolicy(Struct, frozen=True):
    """A limit of your own, below the model's window."""

    max_tokens: Annotated[Size | None, _doc("The most tokens that a prompt should have.")] = None


class ToolsPolicy(Struct, frozen=True):
    """Which of the request's tools the model is offered."""

    max: Annotated[
        Literal["auto", "off"] | Count,
        _doc("How many tools to offer. `auto` prunes where it pays; `off` prunes only to fit the window."),
    ] = "auto"
    always: Annotated[tuple[Name, ...], _doc("Globs of tools that are never pruned.")] = ()
    never: Annotated[
        tuple[Name, ...], _doc("Globs of tools that are not offered, unless `tool_choice` names one.")
    ] = ()
    slim: Annotated[bool, _doc("Drop `title` annotations and needless blank space from tool schemas.")] = True


class ResultsPolicy(Struct, frozen=True):
    """How tool results are compacted on arrival and cleared once they are stale."""

    keep_last: Annotated[
        Literal["auto", "off"] | Count,
        _doc("How many of the newest results stay whole. `auto` goes by `min_age`; `off` clears only to fit."),
    ] = "auto"
    never_clear: Annotated[tuple[Name, ...], _doc("Globs of tools whose results are not cleared.")] = ()
    instructions: Annotated[
        tuple[Name, ...],
        _doc("Globs of more tools and files whose results are rules or a person's words, and so are never cleared."),
    ] = ()
    keep_images: Annotated[
        Literal["auto", "off"] | Count,
        _doc("How many of the newest images in results stay. `auto` is 3, unless `keep_last` is `off`."),
    ] = "auto"
    compact: Annotated[
        Literal["off", "lossless", "all"],
        _doc("How a result is compacted when first seen. `lossless` uses only forms that keep all of its content."),
    ] = "all"
    digest_share: Annotated[Share, _doc("The largest share of a cleared result that may stay, as an excerpt.")] = 0.6
    min_tokens: Annotated[Count, _doc("A result smaller than this is not worth clearing.")] = 40
    min_age: Annotated[Count, _doc("How many steps a result stays whole when `keep_last` is `auto`.")] = 2


class HistoryPolicy(Struct, frozen=True):
    """How old steps are shortened: into blocks to save money, and into one recap to fit."""

    keep_last: Annotated[
        Literal["auto"] | Count, _doc("How many of the newest steps stay. `auto` folds only to fit.")
    ] = "auto"
    summary: Annotated[
        Literal["off", "extractive", "model"],
        _doc("What the recap says of folded steps. `model` adds a model's summary to the extractive one."),
    ] = "extractive"
    blocks: Annotated[
        Literal["auto", "off"],
        _doc("Whether a long run's finished steps become blocks of excerpts. `off` only clears results in place."),
    ] = "auto"
    thinking: Annotated[
        Literal["drop_at_breaks", "keep"],
        _doc("Where thinking is bound, a break drops it. `keep` breaks only to fit the window."),
    ] = "drop_at_breaks"
    summary_model: Annotated[Name | None, _doc("The model that writes summaries, if not the request's.")] = None
    summary_upstream: Annotated[Url | None, _doc("The server that writes summaries, if not the request's.")] = None
    summary_api_key_env: Annotated[
        Variable | None, _doc("The environment variable that holds the key for `summary_upstream`.")
    ] = None
    summary_seconds: Annotated[Seconds, _doc("How long to wait for a model's summary.")] = 20.0


class GuardPolicy(Struct, frozen=True):
    """Keeps each request inside the model's context window."""

    window: Annotated[
        Literal["auto", "off"] | Size, _doc("The window in tokens. `auto` asks the upstream; `off` guards nothing.")
    ] = "auto"
    reserve: Annotated[Literal["auto"] | Count, _doc("Tokens of the window that stay free for the reply.")] = "auto"
    on_overflow: Annotated[
        Literal["fit", "refuse", "grow"],
        _doc("Cut the request to fit, refuse it with a context-length error, or raise Ollama's `num_ctx`."),
    ] = "fit"


class NotesPolicy(Struct, frozen=True):
    """Notes that are kept outside the window and attached to the user messages that they bear on."""

    enabled: Annotated[bool, _doc("Whether notes are attached to prompts.")] = True
    top: Annotated[Count, _doc("The most notes attached to one user message.")] = 3
    max_facts: Annotated[Count, _doc("The most facts in a whole prompt.")] = 20
    max_episodes: Annotated[Count, _doc("The most episodes in a whole prompt.")] = 5
    max_tokens: Annotated[Count, _doc("The most tokens of notes in a whole prompt.")] = 6000
    episode_after_calls: Annotated[Count, _doc("How many tool calls it takes to make an episode.")] = 3
    share: Annotated[
        Literal["conversation", "user", "team"],
        _doc("Who sees episodes and the model's notes. Only the latter, under `team`, pass between API keys."),
    ] = "conversation"
    allow_contacts: Annotated[bool, _doc("Keep e-mail addresses and phone numbers in stored notes.")] = False


class Policy(Struct, frozen=True):
    """One team's settings for one model, fully resolved. The defaults are the `balanced` preset."""

    mode: Annotated[
        Literal["enforce", "shadow"], _doc("`shadow` measures what would be saved, and sends the original.")
    ] = "enforce"
    rollout: Annotated[
        Share, _doc("The share of conversations that are enforced. The rest go on in shadow, for comparison.")
    ] = 1.0
    record: Annotated[
        Literal["off", "figures", "prompts"],
        _doc("What the ledger keeps of a request. `figures` holds no prompt text; `prompts` adds it, secrets masked."),
    ] = "figures"
    record_days: Annotated[int, Meta(ge=1, le=3650), _doc("How many days a request or an episode is kept.")] = 30
    record_megabytes: Annotated[
        int, Meta(ge=1, le=1_000_000), _doc("The most that the team's ledger may take in the store.")
    ] = 128
    allow_shadow_header: Annotated[bool, _doc("Whether a request may ask for `X-Trimtab-Mode: shadow`.")] = True
    api_keys_sha256: Annotated[
        tuple[Sha256, ...], _doc("Hashes of API keys. If set, these keys select the team, and nothing else does.")
    ] = ()
    viewer_keys_sha256: Annotated[
        tuple[Sha256, ...], _doc("Hashes of keys that read this team's page, ledger and notes, and can send no prompt.")
    ] = ()
    upstream: Annotated[Url | None, _doc("This team's own model server, in place of `--upstream`.")] = None
    usage: Annotated[
        Literal["sent", "received"],
        _doc("Which prompt size replies report. With `received`, a client's own compaction still fires."),
    ] = "sent"
    own_tools: Annotated[
        tuple[OwnTool, ...], _doc("The `context_*` tools that the proxy may offer the model and answer itself.")
    ] = ("recall", "find_tools")
    cache: CachePolicy = CachePolicy()
    prices: PricesPolicy = PricesPolicy()
    budget: BudgetPolicy = BudgetPolicy()
    tools: ToolsPolicy = ToolsPolicy()
    results: ResultsPolicy = ResultsPolicy()
    history: HistoryPolicy = HistoryPolicy()
    guard: GuardPolicy = GuardPolicy()
    notes: NotesPolicy = NotesPolicy()

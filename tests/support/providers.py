"""What the stand-ins for hosted providers share: models, a cache with a clock, a script and a bill.

They keep the providers' published rules, and take the strict side where those leave room. They read requests
without `trimtab.dialects`, so that they can check it; only the vocabulary is trimtab's.
"""

import asyncio
import hashlib
import json
from functools import lru_cache
from typing import NamedTuple

from aiohttp import web

from tests.support import wire
from tests.support.proxy import FakeUpstream, Seen
from trimtab.conversation.tokens import vocabulary


class Model(NamedTuple):
    input: float  # dollars a million tokens
    output: float
    read: float  # a multiple of `input`
    least: int = 1024  # a shorter prefix is not cached
    binds: bool = False  # a thinking block is valid only after the prompt that it was written for
    interval: int | None = None  # caches any prefix, in steps of this many tokens


MODELS = {
    "claude-sonnet-4-5": Model(3, 15, 0.1),
    "claude-opus-4-8": Model(5, 25, 0.1),
    "claude-sonnet-5": Model(2, 10, 0.1),
    "claude-opus-5-5": Model(4, 20, 0.05, least=512, binds=True),
    "claude-fable-5-1": Model(10, 50, 0.025, least=512, binds=True),
    "gpt-4o": Model(2.5, 10, 0.5, interval=128),
    "gpt-5.5": Model(5, 30, 0.1, interval=2048),
    "gpt-5.6": Model(5, 30, 0.1),
    "gpt-5.6-sol": Model(5, 30, 0.1),  # the name that Codex knows it by
}
WRITE_PRICES = {"5m": 1.25, "1h": 2, "30m": 1.25, "12h": 2.5}
LIFETIMES = {"5m": 300, "1h": 3600, "30m": 1800, "12h": 43200}
_LABELS = {"type", "id", "call_id", "tool_use_id", "tool_call_id", "status", "signature", "encrypted_content"}
IMAGE_TOKENS = 1000


class Refusal(Exception):
    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.status, self.code = status, code


def require(condition, message, **details):
    if not condition:
        raise Refusal(message, **details)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def text_in(value):
    """What the model reads of a block. Schemas and arguments are read as JSON, and an image has a fixed size."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_in, value)))
    if not isinstance(value, dict):
        return value if isinstance(value, str) else ""
    if value.get("type") in ("image", "input_image", "image_url"):
        return " image" * IMAGE_TOKENS
    return text_in(
        [
            json.dumps(inner, ensure_ascii=False) if key in ("input", "input_schema", "parameters") else inner
            for key, inner in sorted(without(value, *_LABELS).items())
        ]
    )


@lru_cache(maxsize=4096)
def tokens_of(text):
    return tuple(vocabulary().encode_ordinary(text))


class Block(NamedTuple):
    """A piece of a prompt, with the key and the size of the prefix that ends with it."""

    key: str
    end: int
    text: str


class Blocks(list):
    def add(self, role, value, salt=None):
        """`value` holds no cache breakpoint. `salt` is a setting that the cache depends on from here on."""
        key, end, _ = self[-1] if self else ("", 0, "")
        text = f"<{role}>{text_in(value)}"
        self.append(Block(digest(key, role, value, salt), end + len(tokens_of(text)), text))
        return len(self) - 1


class Usage(NamedTuple):
    prompt: int  # all of it, read and written included
    read: int
    written: dict  # tokens by lifetime
    output: int = 0

    def prompt_usd(self, model):
        plain = self.prompt - self.read - sum(self.written.values())
        writes = sum(tokens * WRITE_PRICES[ttl] for ttl, tokens in self.written.items())
        return (plain + self.read * model.read + writes) * model.input / 1e6


class Reading(NamedTuple):
    """A request that keeps the rules."""

    blocks: Blocks
    tools: list  # the names that the model may call
    lookups: list  # the blocks at whose end an entry is looked for
    writes: list  # of (block, lifetime), in order
    state: object = None  # what the reply depends on


class Prompt(Seen):
    """`text` and `tools` are what the provider lets the model see. An answered one has `usage` and `usd`."""

    reading = usage = refusal = None
    usd = prompt_usd = 0.0

    @property
    def text(self):
        return "\n".join(block.text for block in self.reading.blocks)

    @property
    def tools(self):
        return self.reading.tools

    def extends(self, earlier):
        """Whether the provider reads all of the earlier prompt at the start of this one."""
        return any(block.key == earlier.reading.blocks[-1].key for block in self.reading.blocks)


class Provider(FakeUpstream):
    """Scripted like `FakeUpstream`, with `text`, `calls` and `reasoning`. A refused request takes no turn of it.

    `otherwise` answers when the script is empty. `limit` is the model's window. `refused` holds the message of each
    refusal, `unoffered` each scripted call of a tool that the model could not see, and `usd` the bill. A body that
    holds one of the keys of `forbidden` is refused in that key's words.
    """

    paths = ()

    def __init__(self, limit=1_000_000):
        super().__init__()
        self.limit, self.otherwise, self.unoffered = limit, {"text": "ok"}, []
        self.now, self._entries, self.forbidden = 0, {}, {}

    @property
    def refused(self):
        return [prompt.refusal for prompt in self.prompts if prompt.refusal]

    @property
    def answered(self):
        return [prompt for prompt in self.prompts if prompt.usage]

    @property
    def usd(self):
        return sum(prompt.usd for prompt in self.prompts)

    @property
    def prompt_usd(self):
        return sum(prompt.prompt_usd for prompt in self.prompts)

    def wait(self, seconds):
        """Moves the cache's clock, which otherwise stands still."""
        self.now += seconds

    def read(self, body, prompt, model):
        """The `Reading` of a request, or a `Refusal`."""
        raise NotImplementedError

    def reply(self, prompt, model, usage, text, calls, reasoning):
        """The dialect's name in `wire`, and the unstreamed reply."""
        raise NotImplementedError

    def error(self, refusal):
        error = {"message": str(refusal), "type": "invalid_request_error", "param": None, "code": refusal.code}
        return {"error": error}

    def overflow(self, tokens):
        message = f"This model's maximum context length is {self.limit} tokens. However, your messages resulted in"
        return Refusal(f"{message} {tokens} tokens.", code="context_length_exceeded")

    def events(self, dialect, whole, body):
        return wire.events_of(dialect, whole)

    async def _handle(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        prompt = Prompt(request.method, request.raw_path, request.headers, await request.read())
        if request.method != "POST" or request.path not in self.paths:
            self.others.append(prompt)
            return self._describe(request.path)
        self.prompts.append(prompt)
        try:
            body, model = self._admit(prompt)
        except Refusal as refusal:
            prompt.refusal = str(refusal)
            return web.json_response(self.error(refusal), status=refusal.status)
        answer = self.script.popleft() if self.script else self.otherwise
        if asyncio.iscoroutinefunction(answer):
            return await answer(request)
        dialect, whole = self._answer(prompt, model, **(answer(prompt) if callable(answer) else answer))
        if not body.get("stream"):
            return web.json_response(whole)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in self.events(dialect, whole, body):
            await response.write(event)
        return response

    def _admit(self, prompt):
        for spelling, message in self.forbidden.items():
            require(spelling not in prompt.body, message)
        try:
            body = prompt.json
            model = MODELS.get(body["model"].rpartition("/")[2])
            require(model, f"model: {body['model']}", status=404, code="model_not_found")
            prompt.reading = self.read(body, prompt, model)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"The request is malformed: {error!r}") from error
        if (tokens := prompt.reading.blocks[-1].end) > self.limit:
            raise self.overflow(tokens)
        return body, model

    def _answer(self, prompt, model, text="", calls=(), reasoning=None):
        number = len(self.answered) + 1
        reasoning = f"Thought {number}." if reasoning is None else reasoning
        calls = [(name, given, id_[0] if id_ else f"call_{number}_{n}") for n, (name, given, *id_) in enumerate(calls)]
        self.unoffered += [name for name, _, _ in calls if name not in prompt.tools]
        output = len(tokens_of(f"{reasoning} {text} {json.dumps([call[:2] for call in calls])}"))
        cache = self._use_prefixes if model.interval else self._use_entries
        prompt.usage = cache(prompt.reading, model)._replace(output=output)
        prompt.prompt_usd = prompt.usage.prompt_usd(model)
        prompt.usd = prompt.prompt_usd + output * model.output / 1e6
        return self.reply(prompt, model, prompt.usage, text, calls, reasoning)

    def _alive(self, model, key):
        return self._entries.get((model, key), (0, 0))[0] > self.now

    def _keep(self, model, key, seconds=0):
        if self._alive(model, key):
            seconds = max(seconds, self._entries[model, key][1])
        self._entries[model, key] = (self.now + seconds, seconds)

    def _use_entries(self, reading, model):
        """A read renews the entry that was read, and not the shorter ones inside it."""
        blocks, written = reading.blocks, {}
        found = max((at for at in reading.lookups if self._alive(model, blocks[at].key)), default=None)
        read = done = 0 if found is None else blocks[found].end
        if found is not None:
            self._keep(model, blocks[found].key)
        for at, ttl in reading.writes:
            if blocks[at].end >= model.least:
                self._keep(model, blocks[at].key, LIFETIMES[ttl])
                written[ttl] = written.get(ttl, 0) + max(blocks[at].end - done, 0)
                done = max(done, blocks[at].end)
        return Usage(blocks[-1].end, read, written)

    def _use_prefixes(self, reading, model):
        tokens = [token for block in reading.blocks for token in tokens_of(block.text)]
        key, read = 0, 0
        for end in range(model.interval, len(tokens) + 1, model.interval):
            key = hash((key, *tokens[end - model.interval : end]))
            if end >= model.least:
                read = end if self._alive(model, key) else read
                self._keep(model, key, LIFETIMES["30m"])
        return Usage(len(tokens), read, {})

"""The guard of last resort, for a request that our own reading or planning failed on. It goes by the text alone."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Dialect
from trimtab.dialects.fields import Fields
from trimtab.dialects.ollama import GenerateDialect
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.offload import computed
from trimtab.engine.window import Window
from trimtab.telemetry.record import Figures, RequestRecord

_PROMPT_KEYS = ("system", "instructions", "messages", "input", "prompt", "suffix", "tools", "functions")
_NOT_TEXT = ("images", "image_url", "url", "data", "file_data", "signature", "encrypted_content")


async def guard_roughly(
    engine: Engine, caller: Caller, dialect: Dialect, body: bytes, record: RequestRecord
) -> str | None:
    """Raises the refusal if the body cannot go on as it is. Gives the upstream that its model's policy names."""
    request = await computed(lambda: _flattened(body, dialect), len(body))
    policy = caller.team.policy_for(request.model)
    record.parsed(request.model, caller.is_shadowed(policy))
    if record.shadow:
        record.planned(Figures(), rewritten=False)
        return policy.upstream
    # The original cannot ask for a larger window, and a budget is only a wish.
    fitting = structs.replace(policy, guard=structs.replace(policy.guard, on_overflow="fit"))
    sizing, estimated = (await Window(engine, caller, dialect, request, fitting, record).open()).sizing, len(body) // 4
    with record.failing_open("count"):
        estimated = await computed(lambda: request.conversation.tokens, len(body))
    tokens = sizing.expected(estimated)
    record.planned(Figures(tokens_received=tokens, tokens_sent=tokens, window=sizing.window), rewritten=False)
    if not sizing.admits(estimated, tokens, exact=False):
        record.refused()
        raise sizing.refusal(estimated, tokens, {"history": estimated})
    return policy.upstream


def _flattened(body: bytes, dialect: Dialect) -> ChatRequest:
    data = codec.object_in(body) or {}
    kept = {key: data.get(key) for key in ("model", *(("options", "keep_alive") if dialect.sets_window else ()))}
    kept["prompt"] = " ".join(_texts([data.get(key) for key in _PROMPT_KEYS]))
    return GenerateDialect().read(body, Fields({key: codec.dumps(value) for key, value in kept.items()}))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [part for key, member in value.items() if key not in _NOT_TEXT for part in (key, member)]
    if isinstance(value, list):
        for element in value:
            yield from _texts(element)
    elif isinstance(value, str):
        yield value

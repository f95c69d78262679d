"""The guard of last resort, for a request that our own reading or planning failed on. It goes by the text alone."""

from msgspec import structs

from trimtab.dialects.base import Dialect
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.guard.window import Window
from trimtab.engine.offload import computed
from trimtab.telemetry.record import Figures, RequestRecord


async def guard_roughly(
    engine: Engine, caller: Caller, dialect: Dialect, body: bytes, record: RequestRecord
) -> str | None:
    """Raises the refusal if the body cannot go on as it is. Gives the upstream that its model's policy names."""
    request = await computed(lambda: dialect.parse_roughly(body, caller.route.path), len(body))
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

"""What would be sent for a request, and why, with no call of the model and nothing stored."""

from typing import Any

import msgspec
from msgspec import to_builtins

from trimtab.conversation.layers import layers_received
from trimtab.dialects import codec
from trimtab.dialects.base import Dialect, ProxyError, Unreadable
from trimtab.dialects.registry import DIALECTS, detect
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.offload import computed, parsed
from trimtab.engine.planner import Planner
from trimtab.telemetry.record import RequestRecord


async def inspect_request(engine: Engine, caller: Caller, body: bytes, dialect_name: str = "") -> dict[str, Any]:
    """`request` in the answer is raw JSON."""
    try:
        dialect = await parsed(lambda: _dialect_of(body, dialect_name), len(body))
        request = await parsed(lambda: dialect.parse(body), len(body))
    except Unreadable as error:
        raise ProxyError(400, "invalid_request", f"This is not a chat request: {error}.") from None
    if request.bypass:
        raise ProxyError(400, "invalid_request", f"This request would go on as it is ({request.bypass}).")
    record = RequestRecord(dialect=dialect.name, team=caller.team.name, model=request.model)
    plan = await Planner(engine.dry(), caller, dialect, request, caller.team.policy_for(request.model), record).plan()
    return {
        "request": msgspec.Raw(plan.body.removeprefix(b"\xef\xbb\xbf")),
        "layers": plan.figures.layers,
        "decisions": [to_builtins(decision.without_text()) for decision in plan.view.decisions] if plan.view else [],
        "layers_received": await computed(lambda: layers_received(request.conversation)),
        "tokens_received": plan.figures.tokens_received,
        "tokens_sent": plan.figures.tokens_sent,
        "window": plan.figures.window,
        "dialect": dialect.name,
        "refusal": plan.refusal.message if plan.refusal else None,
    }


def _dialect_of(body: bytes, name: str) -> Dialect:
    by_name = {dialect.name: dialect for dialect in DIALECTS.values()}
    if name and name not in by_name:
        raise ProxyError(400, "invalid_dialect", f"`dialect` is one of: {', '.join(by_name)}.")
    return by_name[name] if name else detect(codec.object_in(body) or {})

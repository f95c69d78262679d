"""The routes that only count a prompt. They count the one that would be sent, as usage does: a client that saw the
size of its whole history would compact it for nothing.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from trimtab.dialects.base import ChatRequest, Dialect, ProxyError, Unreadable
from trimtab.engine.caller import Caller
from trimtab.engine.gate import Overloaded
from trimtab.engine.offload import parsed
from trimtab.engine.plan import Plan
from trimtab.engine.planner import Planner
from trimtab.ledger.filing import Filing
from trimtab.server.client import Client
from trimtab.server.headers import for_upstream
from trimtab.server.passthrough import forward, forward_unread, open_upstream, relay_raw
from trimtab.server.runtime import Runtime
from trimtab.telemetry.record import RequestRecord

_REFUSALS = (400, 422)


async def serve_count(client: Client, caller: Caller, dialects: Sequence[Dialect], runtime: Runtime) -> None:
    """Stores nothing. Whatever goes wrong on our side, the client's own prompt is counted."""
    async with client.until_hung_up():
        if not (read := await _read(client, caller.route.path, dialects)):
            await forward_unread(runtime, client, caller)
            return
        dialect, request = read
        upstream = caller.team.policy_for(request.model).upstream
        if plan := await _changed_plan(client, caller, dialect, request, runtime):
            headers = for_upstream(plan.headers, new_body=True, shadow=False)
            response = await open_upstream(runtime.backend(upstream), "POST", caller.route.target, headers, plan.body)
            if response.status not in _REFUSALS:
                await relay_raw(client, response)
                return
            await response.close()
        await forward(runtime, client, caller, upstream)


async def _read(client: Client, path: str, dialects: Sequence[Dialect]) -> tuple[Dialect, ChatRequest] | None:
    with suppress(ProxyError, Overloaded):
        body = await client.body()
        for dialect in dialects:
            with suppress(Unreadable):
                return dialect, await parsed(partial(dialect.parse, body, path), len(body))
    return None


async def _changed_plan(
    client: Client, caller: Caller, dialect: Dialect, request: ChatRequest, runtime: Runtime
) -> Plan | None:
    policy, record = caller.team.policy_for(request.model), RequestRecord(dialect=dialect.name, team=caller.team.name)
    if request.bypass or policy.usage == "received":
        return None
    with suppress(Overloaded), record.failing_open("count"):
        caller = Filing(caller, client.headers).assign(request, policy)  # to its side of the rollout
        record.parsed(request.model, caller.is_shadowed(policy))
        plan = await Planner(runtime.engine.dry(), caller, dialect, request, policy, record).plan()
        if plan.rendered and not plan.refusal and plan.prompt.differs_from(request.conversation):
            return plan
    return None

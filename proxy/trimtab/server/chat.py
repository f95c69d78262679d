"""The one path of a prompt, in any dialect: parse, choose the policy, plan, relay, record."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trimtab.dialects.base import ChatRequest, Dialect, ProxyError, Rejection, Unreadable
from trimtab.engine.caller import Caller
from trimtab.engine.continuation import Continuation
from trimtab.engine.gate import Overloaded
from trimtab.engine.guard.rough import guard_roughly
from trimtab.engine.offload import parsed
from trimtab.engine.planner import Planner
from trimtab.ledger.filing import Filing
from trimtab.server.client import Client, HungUp
from trimtab.server.headers import figures_of
from trimtab.server.passthrough import forward, note_unguarded, upstream_by_path
from trimtab.server.relay import Relay
from trimtab.server.runtime import Runtime
from trimtab.telemetry.record import RequestRecord


async def chat(
    client: Client, caller: Caller, dialect: Dialect, runtime: Runtime, record: RequestRecord, filing: Filing
) -> None:
    request = await _parse(client, dialect, caller.route.path, record)
    policy = caller.team.policy_for(request.model)
    with record.failing_open("ledger"):
        caller = filing.assign(request, policy)  # to its side of the rollout
    record.parsed(request.model, caller.is_shadowed(policy))
    runtime.foreign_fields.note(request.foreign_fields)
    relay = Relay(client, runtime.backend(policy.upstream), caller, request, policy, record)
    continuation = Continuation(runtime.engine, caller, request, policy, record)
    if request.bypass == "server_history":
        note_unguarded(runtime, caller.team.name, dialect.path, request.bypass, request.advice)
        await _continue(continuation, relay, record)
        return
    if request.bypass:
        raise _Bypass(request.bypass, policy.upstream, request.advice)

    planner = Planner(runtime.engine, caller, dialect, request, policy, record)
    with _own_faults("rewrite", record):
        plan = await planner.plan()  # loads the journal and the window; decides, checks, renders, counts and stores
    record.planned(plan.figures, plan.rendered)

    while True:
        if not record.own_calls:
            filing.planned(request, plan)
        answer = await relay.round(plan)  # streams to the client as it reads, or raises the guard's refusal
        if isinstance(answer, Rejection):
            if not (retry := await planner.retry(plan, answer)):  # once for each kind of rejection
                break
            record.retried(plan.figures, retry.figures, retry.retry_of, retry.rendered)
            plan = retry
            continue
        hidden = answer.only_own_calls and not planner.is_last_round
        planner.answered(plan, answer, hidden)  # bills it
        if not hidden:
            await planner.finish(plan, answer)  # learns, and defers our calls that came beside the client's
            await continuation.expect(answer)
            if renewal := planner.renewal(plan):
                runtime.keep_warm.add(renewal, caller, dialect, filing)
            break
        plan = await planner.with_answers(plan, answer)
        record.went_round(plan.figures)
    await relay.finish(answer)


async def _continue(continuation: Continuation, relay: Relay, record: RequestRecord) -> None:
    """A request whose history is on the server has one round."""
    plan = await continuation.plan()
    record.planned(plan.figures, plan.rendered)
    if plan.forecast.as_is:
        record.bypassed()
    answer = await relay.round(plan)
    if not isinstance(answer, Rejection):
        await continuation.expect(answer)
        with record.failing_open("prices"):
            await continuation.answered(plan, answer)
    await relay.finish(answer)


async def serve_chat(client: Client, caller: Caller, dialect: Dialect, runtime: Runtime) -> None:
    """Runs `chat`, and owns hang-ups, errors, the metrics, the log line and the ledger's entry."""
    filing = Filing(caller, client.headers)
    record = filing.new_record(client.request_id, dialect.name)
    with runtime.counting():
        runtime.metrics.in_flight(1)
    try:
        async with client.until_hung_up():
            await _chat_or_forward(client, caller, dialect, runtime, record, filing)
    except HungUp:
        if not client.finished:
            record.cut_short("disconnected")
    except (Exception, Overloaded, asyncio.CancelledError) as failure:
        await _fail(client, dialect, record, runtime.error_for(failure))
    finally:
        record.closed(client.status)
        runtime.finished(record, filing)


class _Bypass(Exception):
    """The request goes on as it is, unguarded."""

    def __init__(self, cause: str, upstream: str | None = None, advice: str = "") -> None:
        self.cause, self.upstream, self.advice = cause, upstream, advice


class _OwnFault(Exception):
    """Reading or planning failed, so the original goes on under a rough guard."""


@contextmanager
def _own_faults(stage: str, record: RequestRecord) -> Iterator[None]:
    try:
        yield
    except (ProxyError, Unreadable):
        raise
    except Exception as error:
        record.stage_failed(stage, error)
        raise _OwnFault from None


async def _parse(client: Client, dialect: Dialect, path: str, record: RequestRecord) -> ChatRequest:
    if not client.is_readable:
        raise _Bypass("encoding")
    try:
        body = await client.body()
        record.body_arrived()
        with _own_faults("parse", record):
            return await parsed(lambda: dialect.parse(body, path), len(body))
    except Unreadable:
        raise _Bypass("unreadable") from None
    except ProxyError:
        if record.shadow:
            raise _Bypass("rejected") from None
        raise


async def _chat_or_forward(
    client: Client, caller: Caller, dialect: Dialect, runtime: Runtime, record: RequestRecord, filing: Filing
) -> None:
    upstream = caller.team.policy.upstream
    try:
        await chat(client, caller, dialect, runtime, record, filing)
        return
    except _Bypass as bypass:
        if bypass.cause != "no_prompt":
            note_unguarded(runtime, caller.team.name, dialect.path, bypass.cause, bypass.advice)
        record.bypassed()
        upstream = bypass.upstream or upstream_by_path(caller)
    except Overloaded:
        if not record.shadow:
            raise
        note_unguarded(runtime, caller.team.name, dialect.path, "overloaded")
        record.bypassed()
        upstream = caller.team.policy_for(record.model).upstream
    except _OwnFault:
        record.bypassed()
        with suppress(_OwnFault), _own_faults("guard", record):
            upstream = await guard_roughly(runtime.engine, caller, dialect, await client.body(), record)
    await forward(runtime, client, caller, upstream, figures_of(record) if record.tokens_sent else ())


async def _fail(client: Client, dialect: Dialect, record: RequestRecord, error: ProxyError) -> None:
    record.errored(error, reply_began=bool(client.status))
    if not client.status:
        await client.refuse(dialect, error, figures_of(record) if record.tokens_received else ())
    elif client.error_event:
        # With no last chunk the server drops the connection, so no client can take the reply for whole.
        with record.failing_open("reply"):
            await client.write(client.error_event(error))

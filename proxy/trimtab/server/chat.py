"""The one path of a prompt, in any dialect: parse, choose the policy, plan, relay, record."""

import asyncio
import time

from trimtab.dialects.base import ChatRequest, Dialect, ProxyError, Unreadable
from trimtab.engine.job import Job, computed
from trimtab.engine.planner import HEAVY_BODY_BYTES, Planner
from trimtab.engine.rough_guard import guard_roughly
from trimtab.engine.window import Sizing
from trimtab.server.books import figures_of
from trimtab.server.caller import Caller
from trimtab.server.client import Client, HungUp
from trimtab.server.failures import error_for
from trimtab.server.passthrough import forward, note_unguarded
from trimtab.server.relay import Relay
from trimtab.server.runtime import Runtime
from trimtab.telemetry.logs import log_failure, log_request
from trimtab.telemetry.record import RequestRecord


class Chat:
    def __init__(self, runtime: Runtime, client: Client, caller: Caller, dialect: Dialect) -> None:
        self._runtime, self._client, self._caller, self._dialect = runtime, client, caller, dialect
        self._policy = caller.team.policy
        self._record = RequestRecord(dialect.name, caller.team.name, shadow=caller.is_shadowed(self._policy))
        self._began = time.perf_counter()
        self._relay: Relay | None = None

    async def serve(self) -> None:
        runtime, record, client = self._runtime, self._record, self._client
        with runtime.counting():
            runtime.metrics.in_flight(1)
        try:
            async with client.until_hung_up():
                await self._answer()
        except HungUp:
            if self._relay:
                self._relay.hung_up()
            elif not client.finished:
                record.outcome = "disconnected"
        except (Exception, asyncio.CancelledError) as failure:
            await self._fail(error_for(runtime, failure))
        finally:
            record.status, record.total_seconds = client.status, time.perf_counter() - self._began
            with runtime.counting():
                runtime.metrics.in_flight(-1)
                runtime.metrics.observe(record)
            log_request(record)

    async def _answer(self) -> None:
        record = self._record
        if not self._client.is_readable:
            await self._bypass("encoding")
            return
        try:
            sent, body = await self._client.body()
            self._began = time.perf_counter()
            request = await self._parsed(body)
        except Unreadable:
            await self._bypass("unreadable")
            return
        except ProxyError:
            if not record.shadow:
                raise
            await self._bypass("rejected")
            return
        if request:
            self._policy = self._caller.team.policy_for(request.model)
            record.model, record.shadow = request.model, self._caller.is_shadowed(self._policy)
            if request.bypass:
                await self._bypass(request.bypass)
                return
            self._relay = await self._planned(request)
        await (self._relay.run(sent) if self._relay else self._send_original(body))

    async def _parsed(self, body: bytes) -> ChatRequest | None:
        """None after a fault of our own."""
        try:
            return await computed(lambda: self._dialect.parse(body), len(body) > HEAVY_BODY_BYTES)
        except (ProxyError, Unreadable):
            raise
        except Exception as error:
            self._failed("parse", error)
            return None

    async def _planned(self, request: ChatRequest) -> Relay | None:
        """None after a fault of our own."""
        record = self._record
        job = Job(self._runtime, self._caller, self._dialect, request, self._policy, record, dry=record.shadow)
        try:
            planner = Planner(job, await Sizing.of(job))
            plan = await planner.first()
        except ProxyError:
            raise
        except Exception as error:
            self._failed("rewrite", error)
            return None
        finally:
            record.overhead_seconds = time.perf_counter() - self._began
        record.outcome = "shadow" if record.shadow else "rewritten" if plan.rendered else "unchanged"
        return Relay(job, self._client, planner, plan, self._began)

    async def _send_original(self, body: bytes) -> None:
        record, upstream = self._record, self._policy.upstream
        record.forget_plan()
        try:
            upstream = await guard_roughly(self._runtime, self._caller, self._dialect, body, record)
        except ProxyError:
            raise
        except Exception as error:
            self._failed("guard", error)
        record.outcome = "shadow" if record.shadow else "unchanged" if record.received else "bypassed"
        await forward(self._runtime, self._client, self._caller, upstream, figures_of(record) if record.sent else ())

    async def _bypass(self, cause: str) -> None:
        if cause != "no_prompt":
            note_unguarded(self._runtime, self._caller.team.name, self._dialect.path, cause)
        self._record.outcome = "bypassed"
        await forward(self._runtime, self._client, self._caller, self._policy.upstream)

    async def _fail(self, error: ProxyError) -> None:
        record = self._record
        record.error = error.message if error.status >= 500 else error.code
        if self._client.status:
            record.outcome = "broken"
            if self._relay:
                await self._relay.break_off(error)
            return
        refused = record.overflow == "refuse" and error.status == 400
        record.outcome = "refused" if refused else "upstream_error" if error.code.startswith("upstream") else "rejected"
        await self._client.refuse(self._dialect, error, figures_of(record) if record.received else ())

    def _failed(self, stage: str, error: Exception) -> None:
        log_failure(stage, error)
        if stage not in self._record.failed_stages:
            self._record.failed_stages.append(stage)

"""The one path of a prompt, in any dialect: parse, choose the policy, plan, relay, record."""

import asyncio
import time

from trimtab.dialects.base import ChatRequest, Dialect, ProxyError, Unreadable
from trimtab.server.books import figures_of
from trimtab.server.caller import Caller
from trimtab.server.exchange import Exchange, HungUp
from trimtab.server.failures import error_for
from trimtab.server.job import Job, computed
from trimtab.server.logs import log_failure, log_request
from trimtab.server.passthrough import forward, note_unguarded
from trimtab.server.plan import HEAVY_BODY_BYTES, Planner
from trimtab.server.record import RequestRecord
from trimtab.server.relay import Relay
from trimtab.server.rough_guard import guard_roughly
from trimtab.server.services import Services
from trimtab.server.sizing import Sizing


class Chat:
    def __init__(self, services: Services, exchange: Exchange, caller: Caller, dialect: Dialect) -> None:
        self._services, self._exchange, self._caller, self._dialect = services, exchange, caller, dialect
        self._policy = caller.team.policy
        self._record = RequestRecord(dialect.name, caller.team.name, shadow=caller.is_shadowed(self._policy))
        self._began = time.perf_counter()
        self._relay: Relay | None = None

    async def serve(self) -> None:
        services, record, exchange = self._services, self._record, self._exchange
        with services.counting():
            services.metrics.in_flight(1)
        try:
            async with exchange.until_hung_up():
                await self._answer()
        except HungUp:
            if self._relay:
                self._relay.hung_up()
            elif not exchange.finished:
                record.outcome = "disconnected"
        except (Exception, asyncio.CancelledError) as failure:
            await self._fail(error_for(services, failure))
        finally:
            record.status, record.total_seconds = exchange.status, time.perf_counter() - self._began
            with services.counting():
                services.metrics.in_flight(-1)
                services.metrics.observe(record)
            log_request(record)

    async def _answer(self) -> None:
        record = self._record
        if not self._exchange.is_readable:
            await self._bypass("encoding")
            return
        try:
            sent, body = await self._exchange.body()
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
        job = Job(self._services, self._caller, self._dialect, request, self._policy, record, dry=record.shadow)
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
        return Relay(job, self._exchange, planner, plan, self._began)

    async def _send_original(self, body: bytes) -> None:
        record, upstream = self._record, self._policy.upstream
        record.forget_plan()
        try:
            upstream = await guard_roughly(self._services, self._caller, self._dialect, body, record)
        except ProxyError:
            raise
        except Exception as error:
            self._failed("guard", error)
        record.outcome = "shadow" if record.shadow else "unchanged" if record.received else "bypassed"
        await forward(self._services, self._exchange, self._caller, upstream, figures_of(record) if record.sent else ())

    async def _bypass(self, cause: str) -> None:
        if cause != "no_prompt":
            note_unguarded(self._services, self._caller.team.name, self._dialect.path, cause)
        self._record.outcome = "bypassed"
        await forward(self._services, self._exchange, self._caller, self._policy.upstream)

    async def _fail(self, error: ProxyError) -> None:
        record = self._record
        record.error = error.message if error.status >= 500 else error.code
        if self._exchange.status:
            record.outcome = "broken"
            if self._relay:
                await self._relay.break_off(error)
            return
        refused = record.overflow == "refuse" and error.status == 400
        record.outcome = "refused" if refused else "upstream_error" if error.code.startswith("upstream") else "rejected"
        await self._exchange.refuse(self._dialect, error, figures_of(record) if record.received else ())

    def _failed(self, stage: str, error: Exception) -> None:
        log_failure(stage, error)
        if stage not in self._record.failed_stages:
            self._record.failed_stages.append(stage)

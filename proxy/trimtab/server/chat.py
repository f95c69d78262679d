"""The one path of a prompt, in any dialect: parse, choose the policy, plan, relay, record."""

import time

from trimtab.dialects.base import ChatRequest, Dialect, ProxyError, Unreadable
from trimtab.server.caller import Caller
from trimtab.server.exchange import Exchange, HungUp
from trimtab.server.job import Job, computed
from trimtab.server.logs import log_failure, log_request
from trimtab.server.passthrough import forward, note_unguarded
from trimtab.server.plan import HEAVY_BODY_BYTES, Planner
from trimtab.server.record import RequestRecord
from trimtab.server.relay import Relay, figures_of
from trimtab.server.services import Services
from trimtab.server.sizing import Sizing


class Chat:
    def __init__(self, services: Services, exchange: Exchange, caller: Caller, dialect: Dialect) -> None:
        self._services, self._exchange, self._caller, self._dialect = services, exchange, caller, dialect
        self._record = RequestRecord(dialect.name, caller.team.name)
        self._began = time.perf_counter()
        self._job: Job | None = None
        self._relay: Relay | None = None

    async def serve(self) -> None:
        record, exchange, metrics = self._record, self._exchange, self._services.metrics
        metrics.in_flight(1)
        try:
            sent, body = await exchange.body()
            self._began = time.perf_counter()
            async with exchange.until_hung_up():
                await self._answer(sent, body)
        except HungUp:
            if self._relay:
                self._relay.hung_up()
            elif not exchange.status:
                record.outcome = "disconnected"
        except ProxyError as error:
            refused = record.overflow == "refuse" and error.status == 400
            record.outcome = "refused" if refused else "upstream_error" if error.status >= 500 else "rejected"
            await exchange.refuse(self._dialect, error, figures_of(self._job) if self._job else ())
        finally:
            metrics.in_flight(-1)
            record.status, record.total_seconds = exchange.status, time.perf_counter() - self._began
            metrics.observe(record)
            log_request(record)

    async def _answer(self, sent: bytes, body: bytes) -> None:
        caller, record = self._caller, self._record
        request = await self._parsed(body)
        policy = caller.team.policy_for(request.model) if request else caller.team.policy
        record.model = request.model if request else ""
        if request is None or request.bypass:
            cause = request.bypass if request else "unreadable"
            if cause != "no_prompt":
                note_unguarded(self._services, caller.team.name, self._dialect.path, cause)
            record.outcome = "bypassed"
            if not await forward(self._services, self._exchange, caller, policy.upstream, sent):
                record.outcome = "broken"
            return
        record.shadow = policy.mode == "shadow" or (caller.asks_for_shadow and policy.allow_shadow_header)
        job = self._job = Job(self._services, caller, self._dialect, request, policy, record, dry=record.shadow)
        planner = Planner(job, await Sizing.of(job))
        plan = await planner.first()
        record.outcome = "shadow" if record.shadow else "rewritten" if plan.rendered else "unchanged"
        record.overhead_seconds = time.perf_counter() - self._began
        self._relay = Relay(job, self._exchange, planner, plan, self._began)
        await self._relay.run(sent)

    async def _parsed(self, body: bytes) -> ChatRequest | None:
        try:
            return await computed(lambda: self._dialect.parse(body), len(body) > HEAVY_BODY_BYTES)
        except ProxyError:
            raise
        except Unreadable:
            return None
        except Exception as error:
            log_failure("parse", error)
            self._record.failed_stages.append("parse")
            return None

"""Sends a plan upstream and the reply to the client, going round again while the model calls our tools."""

import time

from trimtab.dialects.base import ProxyError, Reply, Round
from trimtab.dialects.overflow import read_overflow
from trimtab.rewrite.cost import bill
from trimtab.rewrite.own_tools import own_names
from trimtab.server.exchange import Exchange, Headers
from trimtab.server.job import Job
from trimtab.server.learning import learn
from trimtab.server.own_calls import hidden_turn
from trimtab.server.passthrough import relay_raw, upstream_failure
from trimtab.server.plan import Plan, Planner
from trimtab.upstream.client import UpstreamError, UpstreamResponse

MAX_ROUNDS = 8
MAX_ERROR_BYTES = 8 << 20
MAX_REPLY_BYTES = 256 << 20
_OF_THE_BYTES = (b"content-length", b"content-encoding")
_STREAM_TYPES = (b"text/event-stream", b"application/x-ndjson")


class _Rejected(Exception):
    """The upstream answered with an error."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


class Relay:
    def __init__(self, job: Job, exchange: Exchange, planner: Planner, plan: Plan, began: float) -> None:
        self._job, self._exchange, self._planner, self._plan, self._began = job, exchange, planner, plan, began
        self._record = job.record
        self._reply: Reply | None = None
        self._reading = False
        self._retried = False
        self._head: tuple[int, Headers] = (200, ())

    async def run(self, sent_by_client: bytes) -> None:
        """`sent_by_client`: its body before inflating."""
        try:
            await self._rounds(sent_by_client)
        except _Rejected as rejection:
            self._record.outcome = "upstream_error"
            if not self._exchange.status:
                await self._exchange.answer(rejection.status, [*rejection.headers, *self._figures()], rejection.body)
                return
            message = f"trimtab: the upstream answered {rejection.status} to the round after a call of a context tool."
            await self._break_off(ProxyError(502, "upstream_error", message))
        except UpstreamError as error:
            self._record.outcome = "upstream_error"
            await self._break_off(upstream_failure(error))
        except ProxyError as error:
            await self._break_off(error)

    def hung_up(self) -> None:
        """Clients close on the end marker, often before the upstream does. That is a finished request."""
        reply = self._reply.end_round() if self._reply and self._reading else None
        if reply and reply.complete and not reply.own_calls:
            self._learn_from(reply, last=True)
        elif self._reading or not self._exchange.status:
            self._record.outcome = "disconnected"

    async def _rounds(self, sent_by_client: bytes) -> None:
        job, planner = self._job, self._planner
        for number in range(1, MAX_ROUNDS + 1):
            response = await self._open(sent_by_client)
            if not response.decodable and number == 1:
                await relay_raw(self._exchange, response, self._figures())
                return
            reply = await self._read(response)
            hidden = reply.complete and bool(reply.own_calls) and number < MAX_ROUNDS
            self._learn_from(reply, last=not hidden or bool(reply.client_calls))
            if not hidden or planner.decider is None:
                break
            turn = await hidden_turn(job, planner.decider.history, reply, planner.sizing.limit())
            if reply.client_calls:
                with job.failing_open("own_tools"):
                    await planner.defer(turn)
                break
            self._charge(await planner.after_hidden(turn, last_round=number + 1 == MAX_ROUNDS), extends=True)
        await self._finish(reply)

    async def _open(self, sent_by_client: bytes) -> UpstreamResponse:
        job = self._job
        while True:
            rendered = self._plan.rendered and not self._record.shadow
            headers = [
                pair for pair in map(_readable, job.caller.headers) if not rendered or pair[0] != b"content-encoding"
            ]
            body = self._plan.body if rendered else sent_by_client
            response = await job.backend.upstream.open("POST", job.caller.route.target, headers, body)
            if 200 <= response.status < 300:
                return response
            rejection = await _rejection(response)
            if not await self._tighten(rejection):
                raise rejection

    async def _tighten(self, rejection: _Rejected) -> bool:
        job, guard, planner, plan = self._job, self._job.policy.guard, self._planner, self._plan
        overflow = None if job.dry or guard.window == "off" else read_overflow(rejection.status, rejection.body)
        if overflow is None:
            return False
        if not self._retried and guard.on_overflow != "refuse":
            self._retried = True
            if tighter := await planner.tighter(plan, overflow):
                self._record.overflow, self._record.outcome = "retry", "rewritten"
                self._replace(tighter)
                return True
        self._record.overflow = "refuse"
        if planner.sizing.profile.truncates and planner.sizing.window:
            # Ollama's own words name no figure, and clients do not know them for an overflow.
            layers = plan.state.layers() if plan.state else self._record.layers
            raise planner.sizing.refusal(plan.estimated, max(plan.tokens, planner.sizing.window + 1), layers)
        return False

    async def _read(self, response: UpstreamResponse) -> Round:
        exchange, streaming, size = self._exchange, self._job.request.stream, 0
        try:
            reply = self._reply = self._reply or self._new_reply()
            self._reading = True
            if not exchange.status:
                self._head = (response.status, _without_framing(response.headers))
                if streaming:
                    await exchange.start(response.status, [*self._head[1], *self._figures()])
            async for chunk in response.decoded():
                if ready := reply.feed(chunk):
                    self._note_first_byte()
                    await exchange.write(ready)
                elif (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise UpstreamError(f"the upstream's reply is over {MAX_REPLY_BYTES >> 20} MiB")
        finally:
            await response.close()
        self._reading = False
        return reply.end_round()

    def _new_reply(self) -> Reply:
        job, plan = self._job, self._plan
        if self._record.shadow:
            return job.request.reply(rendered=False, own_tools=frozenset(), reported_prompt=None)
        offered = plan.state is not None and bool(plan.state.own)
        restated = job.policy.usage == "received" and plan.rendered
        return job.request.reply(
            rendered=plan.rendered,
            own_tools=own_names(job.request.conversation, self._planner.settings) if offered else frozenset(),
            reported_prompt=self._record.received if restated else None,
        )

    async def _finish(self, last: Round) -> None:
        assert self._reply
        status, headers = self._head
        self._note_first_byte()
        if not self._job.request.stream:
            await self._exchange.answer(status, [*headers, *self._figures()], self._reply.finish())
            return
        ending = self._reply.finish()
        if not last.complete:
            self._record.outcome = "broken"
            # SDKs take a stream that simply stops for a finished one.
            if not last.failed and any(
                n.lower() == b"content-type" and v.startswith(_STREAM_TYPES) for n, v in headers
            ):
                ending += self._reply.abort(
                    ProxyError(502, "upstream_error", "trimtab: the upstream's reply broke off.")
                )
        await self._exchange.write(ending, more=False)

    async def _break_off(self, error: ProxyError) -> None:
        if not self._exchange.status or self._reply is None:
            raise error
        self._record.outcome = "broken"
        # With no last chunk the server drops the connection, so no client can take the reply for whole.
        await self._exchange.write(self._reply.abort(error))

    def _learn_from(self, reply: Round, last: bool) -> None:
        job, plan, decider = self._job, self._plan, self._planner.decider
        self._record.usages.append(reply.usage)
        if job.dry:
            if plan.state:
                self._planner.sizing.learn_from_usage(plan.state.received, reply.usage, rendered=False)
            return
        with job.failing_open("learning"):
            self._planner.sizing.learn_from_usage(plan.estimated, reply.usage, plan.rendered)
            if last and reply.complete and decider and plan.state:
                learn(job, decider.history, plan.state, reply)
        if not last:
            self._record.cost_sent += reply.usage.completion or 0

    def _charge(self, plan: Plan, extends: bool) -> None:
        breaks = plan.state.report.breaks if plan.state else []
        cached = self._plan.tokens if extends and not breaks else 0
        self._record.extra += plan.tokens
        self._record.cost_sent += bill(plan.tokens, cached, self._planner.settings)
        self._record.breaks = [*self._record.breaks, *breaks]
        self._plan = plan

    def _replace(self, plan: Plan) -> None:
        """A request that the upstream refused is not billed, so the retry takes its place in the books."""
        record, refused = self._record, self._plan
        if self._reply is None:
            record.sent, record.window = plan.tokens, self._planner.sizing.window
            if plan.state:
                record.received = max(record.received, self._planner.sizing.expected(plan.state.received))
                record.layers, record.removed, record.breaks = (
                    plan.state.layers(),
                    plan.state.removed,
                    plan.state.report.breaks,
                )
            record.cost_sent = bill(plan.tokens, 0, self._planner.settings)
        else:
            record.extra += plan.tokens - refused.tokens
        self._plan = plan

    def _figures(self) -> Headers:
        return figures_of(self._job)

    def _note_first_byte(self) -> None:
        if self._record.first_byte_seconds is None:
            self._record.first_byte_seconds = time.perf_counter() - self._began


def figures_of(job: Job) -> Headers:
    record = job.record
    sent = record.received if record.shadow else 0 if record.outcome == "refused" else record.sent
    headers = [(b"x-trimtab-tokens-received", b"%d" % record.received), (b"x-trimtab-tokens-sent", b"%d" % sent)]
    if record.shadow:
        headers.append((b"x-trimtab-tokens-shadow", b"%d" % record.sent))
    if record.overflow:
        headers.append((b"x-trimtab-overflow", record.overflow.encode()))
    return headers


def _readable(header: tuple[bytes, bytes]) -> tuple[bytes, bytes]:
    """We read the reply, so the upstream may use only encodings that we can undo."""
    name, value = header
    if name != b"accept-encoding":
        return header
    offered = [
        word for word in value.split(b",") if word.strip().lower().startswith((b"gzip", b"deflate", b"identity"))
    ]
    return name, b",".join(offered).strip() or b"identity"


def _without_framing(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_THE_BYTES]


async def _rejection(response: UpstreamResponse) -> _Rejected:
    body = bytearray()
    try:
        async for chunk in response.decoded() if response.decodable else response.raw():
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                raise UpstreamError(
                    f"the upstream answered {response.status} with a body over {MAX_ERROR_BYTES >> 20} MiB"
                )
    finally:
        await response.close()
    dropped = _OF_THE_BYTES if response.decodable else (b"content-length",)
    return _Rejected(
        response.status, [pair for pair in response.headers if pair[0].lower() not in dropped], bytes(body)
    )

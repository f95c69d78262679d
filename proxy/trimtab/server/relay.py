"""Sends a plan upstream and the reply to the client, going round again while the model calls our tools."""

from trimtab.dialects.base import ProxyError, Reply, Round
from trimtab.dialects.overflow import Overflow, read_overflow
from trimtab.engine.context_calls import hidden_turn
from trimtab.engine.job import Job
from trimtab.engine.planner import Plan, Planner
from trimtab.rewrite.context_tools.definitions import own_names
from trimtab.server.books import Books, figures_of
from trimtab.server.client import Client, Headers
from trimtab.server.headers import for_client, for_upstream, is_stream
from trimtab.server.onlooker import Onlooker
from trimtab.server.passthrough import open_upstream, relay_raw
from trimtab.upstream.client import UpstreamError, UpstreamResponse

MAX_ROUNDS = 8
MAX_ERROR_BYTES = 8 << 20
MAX_REPLY_BYTES = 256 << 20


class _Rejected(Exception):
    """The upstream answered with an error."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


class Relay:
    def __init__(self, job: Job, client: Client, planner: Planner, plan: Plan, began: float) -> None:
        self._job, self._client, self._planner, self._plan = job, client, planner, plan
        self._record, self._books = job.record, Books(job, planner, began)
        self._reply: Reply | None = None
        self._reading = False
        self._retried = False
        self._head: tuple[int, Headers] = (200, ())

    async def run(self, sent_by_client: bytes) -> None:
        """`sent_by_client`: its body before inflating. If this raises once a stream has begun, call `break_off`."""
        try:
            await self._rounds(sent_by_client)
        except _Rejected as rejection:
            if self._client.status:
                cause = f"the upstream answered {rejection.status} to the round after a call of a context tool"
                raise UpstreamError(cause) from None
            self._record.outcome = "upstream_error"
            headers = [*rejection.headers, *figures_of(self._record)]
            await self._client.answer(rejection.status, headers, rejection.body)

    async def break_off(self, error: ProxyError) -> None:
        """With no last chunk the server drops the connection, so no client can take the reply for whole."""
        if self._reply:
            with self._job.failing_open("reply"):
                await self._client.write(self._reply.abort(error))

    def hung_up(self) -> None:
        """Clients close on the end marker, often before the upstream does. That is a finished request."""
        reply = None
        with self._job.failing_open("reply"):
            reply = self._reply.end_round() if self._reply and self._reading else None
        if reply and reply.complete and not reply.own_calls:
            self._books.answered(self._plan, reply, last=True)
        elif not self._client.finished:
            self._record.outcome = "disconnected"

    async def _rounds(self, sent_by_client: bytes) -> None:
        job, planner = self._job, self._planner
        for number in range(1, MAX_ROUNDS + 1):
            response = await self._open(sent_by_client)
            if not response.decodable and number == 1:
                await relay_raw(self._client, response, figures_of(self._record))
                return
            reply = await self._read(response)
            hidden = reply.complete and bool(reply.own_calls) and number < MAX_ROUNDS
            self._books.answered(self._plan, reply, last=not hidden or bool(reply.client_calls))
            if not hidden or planner.decider is None:
                break
            if reply.client_calls:
                with job.failing_open("own_tools"):
                    await planner.defer(await hidden_turn(job, planner.decider.history, reply, planner.sizing.limit()))
                break
            turn = await hidden_turn(job, planner.decider.history, reply, planner.sizing.limit())
            before, self._plan = self._plan, await planner.after_hidden(turn, last_round=number + 1 == MAX_ROUNDS)
            self._books.went_round(before, self._plan)
        await self._finish(reply)

    @property
    def _rendered(self) -> bool:
        return self._plan.rendered and not self._record.shadow

    async def _open(self, sent_by_client: bytes) -> UpstreamResponse:
        job, shadow = self._job, self._record.shadow
        # Ollama takes a compressed body for broken JSON.
        inflated = bool(self._client.encoding) and self._planner.sizing.profile.local and not shadow
        while True:
            replaced = self._rendered or inflated
            headers = for_upstream(job.caller.headers, replaced, shadow)
            body = self._plan.body if replaced else sent_by_client
            response = await open_upstream(job.backend, "POST", job.caller.route.target, headers, body)
            if response.status < 300:
                return response
            rejection = await _rejection(response)
            if not await self._tighten(rejection):
                raise rejection

    async def _tighten(self, rejection: _Rejected) -> bool:
        job, guard, sizing, plan = self._job, self._job.policy.guard, self._planner.sizing, self._plan
        overflow = None if job.dry or guard.window == "off" else read_overflow(rejection.status, rejection.body)
        if overflow is None:
            return False
        if not self._retried and guard.on_overflow != "refuse" and (tighter := await self._tighter(overflow)):
            self._retried, self._plan = True, tighter
            self._books.retried(plan, tighter)
            return True
        self._record.overflow = "refuse"
        if sizing.profile.truncates and sizing.window:
            # Ollama's own words name no figure, and clients do not know them for an overflow.
            layers = plan.layers or self._record.layers
            raise sizing.refusal(plan.estimated, max(plan.tokens, sizing.window + 1), layers)
        return False

    async def _tighter(self, overflow: Overflow) -> Plan | None:
        try:
            return await self._planner.tighter(self._plan, overflow)
        except ProxyError:
            raise
        except Exception as error:
            self._job.failed("rewrite", error)
            return None

    async def _read(self, response: UpstreamResponse) -> Round:
        client, held = self._client, 0
        try:
            reply = self._reply = self._reply or self._new_reply()
            self._reading = True
            if not client.status:
                self._head = (response.status, for_client(response.headers))
                if self._job.request.stream:
                    await client.start(response.status, [*self._head[1], *figures_of(self._record)])
            async for chunk in response.decoded():
                if ready := reply.feed(chunk):
                    self._books.first_byte()
                    await client.write(ready)
                elif (held := held + len(chunk)) > MAX_REPLY_BYTES:
                    raise UpstreamError(f"the upstream's reply is over {MAX_REPLY_BYTES >> 20} MiB")
        finally:
            await response.close()
        self._reading = False
        return reply.end_round()

    def _new_reply(self) -> Reply:
        job, state = self._job, self._plan.state
        if not self._rendered:
            return Onlooker(job)
        return job.request.reply(
            rendered=True,
            own_tools=own_names(job.request.conversation, self._planner.settings)
            if state and state.own
            else frozenset(),
            reported_prompt=self._record.received if job.policy.usage == "received" else None,
        )

    async def _finish(self, last: Round) -> None:
        assert self._reply
        status, headers = self._head
        self._books.first_byte()
        if not self._job.request.stream:
            await self._client.answer(status, [*headers, *figures_of(self._record)], self._reply.finish())
            return
        if not last.complete:
            self._record.outcome = "broken"
        # SDKs take a stream that simply stops for a finished one.
        stopped = not last.complete and not last.failed and is_stream(headers)
        error = ProxyError(502, "upstream_error", "trimtab: the upstream's reply broke off.")
        await self._client.write(self._reply.abort(error) if stopped else self._reply.finish(), more=False)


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
    return _Rejected(response.status, for_client(response.headers, response.decodable), bytes(body))

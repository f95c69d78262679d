"""Sends a plan upstream, and its reply on to the client as it arrives."""

import asyncio
from collections.abc import AsyncIterator

from trimtab.dialects.base import ChatRequest, ProxyError, Rejection, Reply, Round
from trimtab.dialects.framing import Framer
from trimtab.dialects.overflow import Opening, read_overflow
from trimtab.engine.backend import Backend
from trimtab.engine.caller import Caller
from trimtab.engine.objections import Objection
from trimtab.engine.plan import Plan
from trimtab.policy.schema import Policy
from trimtab.server.client import Client, Headers
from trimtab.server.headers import figures_of, for_client, for_upstream, is_stream, next_trimtabs_id
from trimtab.server.passthrough import open_upstream, relay_raw
from trimtab.server.verbatim import VerbatimReply
from trimtab.telemetry.record import RequestRecord
from trimtab.upstream.client import UpstreamError, UpstreamResponse

MAX_ERROR_BYTES = 8 << 20
MAX_REPLY_BYTES = 256 << 20
# Some servers report an overflow inside a 200. For a prompt that could overflow a window, the events that only announce
# a reply are held until the first that says something, but no longer than this.
LEAST_WINDOW_TOKENS = 2048
OPENING_SECONDS = 1.0
# SDKs try again after these statuses, twice, but never once a stream has begun. So in a later round we do.
BUSY_STATUSES = (408, 429, 500, 502, 503, 504, 529)
BUSY_SECONDS = (0.5, 2.0)
MAX_BUSY_SECONDS = 20


class Relay:
    """Splices the replies of all rounds into the client's one response."""

    def __init__(
        self,
        client: Client,
        backend: Backend,
        caller: Caller,
        request: ChatRequest,
        policy: Policy,
        record: RequestRecord,
    ) -> None:
        self._client, self._backend, self._caller = client, backend, caller
        self._request, self._policy, self._record = request, policy, record
        self._reply: Reply | None = None
        self._ending = b""  # held back until the request's hidden turns are stored
        self._head: tuple[int, Headers] = (200, ())

    async def round(self, plan: Plan) -> Round | Rejection:
        """Raises the plan's refusal, if it has one, before anything is sent."""
        if plan.refusal:
            self._record.refused()
            raise plan.refusal
        response = await self._open(plan)
        for usual in BUSY_SECONDS if self._client.status else ():
            wait = _retry_after(response.headers, usual)
            if response.status not in BUSY_STATUSES or wait > MAX_BUSY_SECONDS:
                break
            await response.close()
            await asyncio.sleep(wait)
            self._record.retries.append("busy")
            response = await self._open(plan)
        if response.status >= 300:
            return await _rejection(response, response.decoded() if response.decodable else response.raw())
        if not response.decodable and not self._reply:
            await relay_raw(self._client, response, figures_of(self._record))
            return Round(complete=True)
        try:
            return await self._read(plan, response)
        except asyncio.CancelledError:
            # Clients close on the end marker, often before the upstream does. That is a finished request.
            if self._client.left and self._reply and (last := self._reply.end_round()).complete and not last.own_calls:
                return last
            raise

    async def finish(self, last: Round | Rejection) -> None:
        client, record = self._client, self._record
        if isinstance(last, Rejection):
            if client.status:
                raise UpstreamError(f"the upstream answered {last.status} to the round after a call of a context tool")
            record.cut_short("upstream_error")
            await client.answer(last.status, [*last.headers, *figures_of(record)], last.body)
        elif self._reply:
            record.first_byte()
            await self._end_reply(self._reply, last)

    async def _open(self, plan: Plan) -> UpstreamResponse:
        client, shadow = self._client, self._record.shadow
        # Ollama takes a compressed body for broken JSON.
        replaced = plan.rendered or (bool(client.encoding) and plan.figures.local and not shadow)
        headers = for_upstream(plan.headers, replaced, shadow)
        body = plan.body if replaced else client.sent
        response = await open_upstream(self._backend, "POST", self._caller.route.target, headers, body)
        self._record.next_id = next_trimtabs_id(response.headers)
        return response

    async def _read(self, plan: Plan, response: UpstreamResponse) -> Round | Rejection:
        client, chunks, held, is_later_round = self._client, response.decoded(), 0, bool(self._reply)
        framing = self._request.transport.framing
        if framing.is_binary and is_stream(response.headers, framing.content_type) and not self._record.shadow:
            chunks = _whole_frames(chunks, framing())
        try:
            if plan.figures.tokens_sent >= LEAST_WINDOW_TOKENS and not self._record.shadow:
                error, chunks = await _opening_error(chunks, framing)
                if error and read_overflow(response.status, error, plan.body):
                    return await _rejection(response, chunks, error)
            reply = self._reply = self._reply or self._new_reply(plan)
            if not client.status:
                self._head, client.error_event = (response.status, for_client(response.headers)), reply.abort
                if self._request.stream:
                    await client.start(response.status, [*self._head[1], *figures_of(self._record)])
            if self._ending:
                await client.write(self._ending)
                self._ending = b""
            async for chunk in chunks:
                ready = reply.feed(chunk)
                if is_later_round and reply.ended:
                    self._ending += ready
                elif ready:
                    self._record.first_byte()
                    await client.write(ready)
                elif (held := held + len(chunk)) > MAX_REPLY_BYTES:
                    raise UpstreamError(f"the upstream's reply is over {MAX_REPLY_BYTES >> 20} MiB")
        finally:
            await response.close()
        return reply.end_round()

    def _new_reply(self, plan: Plan) -> Reply:
        if not plan.rendered or self._request.bypass:
            return VerbatimReply(self._request, self._record)
        reported = self._record.tokens_received if self._policy.usage == "received" else None
        return self._request.reply(
            rendered=Objection.USAGE in plan.changes, own_tools=plan.own_tools, reported_prompt=reported
        )

    async def _end_reply(self, reply: Reply, last: Round) -> None:
        status, headers = self._head
        if not self._request.stream:
            await self._client.answer(status, [*headers, *figures_of(self._record)], reply.finish())
            return
        if not last.complete:
            self._record.cut_short("broken")
        # SDKs take a stream that simply stops for a finished one.
        stopped = (
            not last.complete and not last.failed and is_stream(headers, self._request.transport.framing.content_type)
        )
        error = ProxyError(502, "upstream_error", "trimtab: the upstream's reply broke off.")
        await self._client.write(self._ending + (reply.abort(error) if stopped else reply.finish()), more=False)


def _retry_after(headers: Headers, usual: float) -> float:
    stated = (float(value) for name, value in headers if name.lower() == b"retry-after" and value.isdigit())
    return next(stated, usual)


async def _rejection(response: UpstreamResponse, chunks: AsyncIterator[bytes], error: bytes = b"") -> Rejection:
    body = bytearray()
    try:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                raise UpstreamError(
                    f"the upstream answered {response.status} with a body over {MAX_ERROR_BYTES >> 20} MiB"
                )
    finally:
        await response.close()
    return Rejection(response.status, for_client(response.headers, response.decodable), bytes(body), error)


async def _whole_frames(chunks: AsyncIterator[bytes], framer: Framer) -> AsyncIterator[bytes]:
    """Passes on only sound frames, so that the client can still read the error that a damaged one raises."""
    async for chunk in chunks:
        frames = framer.feed(chunk)
        while frames:
            yield b"".join(frames)
            frames = framer.feed(b"")


async def _opening_error(chunks: AsyncIterator[bytes], framing: type[Framer]) -> tuple[bytes, AsyncIterator[bytes]]:
    """The error that a reply opens with, if any, and the whole reply again."""
    opening, seen = Opening(framing), list[bytes]()

    async def peek() -> bytes:
        async for chunk in chunks:
            seen.append(chunk)
            if (verdict := opening.feed(chunk)) is not None or late:
                return verdict or b""
        return opening.end()

    async def again() -> AsyncIterator[bytes]:
        if not peeking.done():
            first = b"".join(seen)
            seen.clear()
            yield first
            await asyncio.wait([peeking])
        yield b"".join(seen)
        peeking.result()
        async for chunk in chunks:
            yield chunk

    late, peeking = False, asyncio.create_task(peek())
    # Closing the response ends the task, and then nobody asks for its error.
    peeking.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([peeking], timeout=OPENING_SECONDS)
    late = True
    return (peeking.result() if peeking.done() and not peeking.exception() else b""), again()

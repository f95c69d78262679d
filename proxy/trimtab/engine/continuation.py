"""A request whose history is on the server. Only its new results can be shortened, and only as they arrive.

The server keeps what it was sent, so this breaks no cache and needs no journal.
"""

from trimtab.conversation.model import Entry, Prompt, Role, digest_of
from trimtab.dialects.base import ChatRequest, Overrides, Round
from trimtab.engine.billing import Meter
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.offload import computed
from trimtab.engine.plan import Plan
from trimtab.engine.prices import Tariff, tariff_of
from trimtab.policy.schema import Policy
from trimtab.providers.bill import uncached
from trimtab.providers.models import describe
from trimtab.rewrite.compact.results import compact_result, quotes_a_file
from trimtab.telemetry.record import Figures, RequestRecord


def _key(caller: Caller, call_id: str) -> str:
    return f"file:{digest_of(caller.team.name, call_id).hex()}"


class Continuation:
    """`plan` gives the body to send, and `answered` bills its reply."""

    def __init__(
        self, engine: Engine, caller: Caller, request: ChatRequest, policy: Policy, record: RequestRecord
    ) -> None:
        self._engine, self._caller, self._request, self._policy, self._record = engine, caller, request, policy, record
        self._local = False

    async def plan(self) -> Plan:
        request, record, conversation = self._request, self._record, self._request.conversation
        prompt, body, saved = Prompt.unchanged(conversation), request.body, 0
        with record.failing_open("window"):
            server = self._engine.backend(self._policy.upstream).server
            self._local = await server.is_local(self._caller.auth)
        chars = sum(len(message.text) for message in conversation.messages)
        received = await computed(lambda: conversation.tokens, chars)
        if request.continues and self._policy.results.compact != "off":
            with record.failing_open("rewrite"):
                file_reads = await self._file_reads()
                shorter = await computed(lambda: self._compacted(prompt, file_reads), chars)
                if shorter.differs_from(conversation):
                    body = body if record.shadow else await computed(lambda: request.render(shorter, Overrides()))
                    prompt, saved = shorter, received - shorter.tokens
        sent, rendered = received - saved, body is not request.body
        removed = {"compact": saved} if saved else {}
        figures = Figures(tokens_received=received, tokens_sent=sent, removed=removed, local=self._local)
        forecast = uncached(sent)._replace(direct_tokens=received, as_is=not saved)
        headers = self._caller.headers
        return Plan(
            body, headers, rendered, prompt, sent, None, None, figures, forecast, None, frozenset(), frozenset()
        )

    async def answered(self, plan: Plan, reply: Round) -> None:
        """Only the report says how long the history is. What earlier requests saved in it is not claimed again."""
        request, record, policy, forecast = self._request, self._record, self._policy, plan.forecast
        address, tariff = self._engine.backend(policy.upstream).upstream.address, Tariff(None, policy.prices)
        with record.failing_open("prices"):
            tariff = await tariff_of(
                request.model, None if self._local else address, policy.prices, self._engine.clock()
            )
        if reply.usage.prompt:
            saved = record.tokens_received - record.tokens_sent
            record.tokens_received = reply.usage.prompt + (0 if record.shadow else saved)
            record.tokens_sent = max(record.tokens_received - saved, 0)
            forecast = forecast._replace(tokens=record.tokens_sent, direct_tokens=record.tokens_received)
        provider = describe(request.model, request.route(self._local, address), tariff.listed(), policy.cache)
        meter = Meter(provider, tariff, policy.cache, record.shadow and not forecast.as_is)
        record.answered(reply.usage, meter.charge(forecast, reply.usage))

    async def expect(self, reply: Round) -> None:
        """After any reply that a client may continue from. The result of a call that read a file must keep every byte,
        and will come without its call. Only a hash of the call's id is stored.
        """
        if self._request.stored and not self._record.shadow:
            with self._record.failing_open("rewrite"):
                if keys := [_key(self._caller, call.id) for call in reply.client_calls if quotes_a_file(call)]:
                    await self._engine.store.write(dict.fromkeys(keys, b"1"), {})

    async def _file_reads(self) -> set[str]:
        ids = [message.call_id for message in self._request.conversation.messages if message.role is Role.RESULT]
        found = await self._engine.store.read([_key(self._caller, call_id) for call_id in ids]) if ids else []
        return {call_id for call_id, value in zip(ids, found, strict=True) if value}

    def _compacted(self, prompt: Prompt, file_reads: set[str]) -> Prompt:
        calls = {call.id: call for entry in prompt.entries for call in entry.message.calls}
        entries = list(prompt.entries)
        for index, (message, *_) in enumerate(prompt.entries):
            is_free = not (message.foreign or message.interleaved or message.call_id in file_reads)
            if message.role is Role.RESULT and message.text and is_free:
                text = compact_result(message.text, calls.get(message.call_id), self._policy.results.compact == "all")
                entries[index] = Entry(message.with_text(text), index, edited=text != message.text)
        return Prompt(entries, prompt.offers)

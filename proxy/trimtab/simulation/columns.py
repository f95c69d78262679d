"""Sends the same runs direct and under each policy, request by request, at the times that the logs give."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from trimtab.conversation.model import Conversation, Message
from trimtab.dialects.base import Usage
from trimtab.policy.schema import Policy
from trimtab.simulation.comparison import DIRECT, Billed, Column, Comparison, Recorded
from trimtab.simulation.replay import Fit, Proxy, Sent
from trimtab.simulation.rereads import Quote, Rereads, Texts
from trimtab.telemetry.record import RequestRecord
from trimtab.traces.runs import Run, Step
from trimtab.traces.stand_ins import has_stand_in_tools
from trimtab.upstream.profile import ModelProfile

# Between requests that have no time: so short that no cache expires.
STEP_SECONDS = 10
# A model that read less than this share of what the log holds was sent a shorter prompt. Tokenizers differ by less.
SHORTENED = 0.75

PolicyFor = Callable[[str], Policy]


@dataclass(slots=True)
class _Clock:
    now: float

    def __call__(self) -> float:
        return self.now


@dataclass(slots=True)
class _Scale:
    """The model's tokens to one of ours, by a run's recorded usage. The model also reads thinking that logs hide."""

    ratio: float = 1.0
    is_whole: bool = True
    _read: int = 0
    _logged: int = 0

    def follow(self, read: int | None, logged: int) -> None:
        """Once the recorded prompt shrinks while the log's does not, something cut the prompts on their way, as in a
        session under `trimtab run`. Their usage has a saving in it already, and to scale by it would count that twice.
        """
        if not read or not self.is_whole:
            return
        self.is_whole = not (read < min(self._read, SHORTENED * logged) and logged >= self._logged)
        if self.is_whole:
            self.ratio, self._read, self._logged = read / max(logged, 1), read, logged


class Replay:
    def __init__(self, policies: Mapping[str, PolicyFor], server: ModelProfile, model: str) -> None:
        """`policies` has the presets, whose prices are also direct's. `model`, if any, replaces the logs' own."""
        self._server, self._model, self._clock = server, model, _Clock(time.time())
        self._direct = Proxy(
            lambda name: _unguarded(policies["off"](name)), ModelProfile(local=server.local), self._clock
        )
        self._proxies = {name: Proxy(policy_for, server, self._clock) for name, policy_for in policies.items()}
        self.comparison = Comparison([], [Column(name) for name in (DIRECT, *policies)], server.window)

    async def compare(self, runs: Sequence[Run], advance: Callable[[], None]) -> None:
        """Fills `comparison`. It is not returned, since `asyncio.run` takes the `repr` of a result, which is slow."""
        try:
            for run in runs:
                await self._replay(run, advance)
        finally:
            for proxy in (self._direct, *self._proxies.values()):
                await proxy.close()

    async def _replay(self, run: Run, advance: Callable[[], None]) -> None:
        """Each request goes through every column in turn, so that it is parsed and counted once."""
        comparison, before, scale, texts = self.comparison, list[bytes](), _Scale(), Texts()
        direct_column, *columns = comparison.columns
        rereads = {column.name: Rereads(texts) for column in columns}
        comparison.begin(run)
        self._clock.now = next((step.turn.at for step in run.steps if step.turn.at), self._clock.now) - STEP_SECONDS
        for step in run.steps:
            self._clock.now = step.turn.at or self._clock.now + STEP_SECONDS
            request, dialect, usage = step.request(self._model), step.source.dialect, self._usage_of(step)
            digests, messages = _digests_of(request.conversation), request.conversation.messages
            edited, before = digests[: len(before)] != before, digests
            sent = await self._direct.send(dialect, request, step.reply)
            scale.follow(usage.prompt, sent.plan.estimated)
            comparison.note(request.model, sent.planner.provider, _recorded(sent, step, usage, scale.is_whole))
            # With no window to guard, `off` is direct, and no decision depends on the model's own count.
            window = self._server.window or request.num_ctx
            through = {
                name: sent
                if name == "off" and not window
                else await proxy.send(dialect, request, step.reply, scale.ratio if window else 1)
                for name, proxy in self._proxies.items()
            }
            direct = _billed(sent, edited, scale.ratio, usage)._replace(window=window)
            if window and direct.tokens > window:
                direct = direct._replace(fit=Fit.OVERFLOWS)
                direct = _truncated(direct, through["lossless"]) if self._server.truncates else direct
            direct_column.runs[-1].append(direct)
            quotes = texts.quotes(step.reply, messages) if any(one.record.removed for one in through.values()) else []
            for column, sent in zip(columns, through.values(), strict=True):
                if sent.plan.refusal:  # a refusal saves nothing: the work is still to be done
                    billed = direct._replace(fit=Fit.OVERFLOWS, window=sent.record.window)
                else:
                    billed = _billed(sent, edited, scale.ratio, usage)
                    billed = _with_rereads(billed, sent, rereads[column.name], messages, quotes)
                column.add(billed, sent.record)
            advance()

    def _usage_of(self, step: Step) -> Usage:
        """Another model, or a local server, would have counted and cached otherwise. The output stays."""
        usage, reply = step.turn.usage or Usage(), step.turn.reply
        output = usage.completion or (reply.tokens if reply else 0)
        return Usage(completion=output) if self._model or self._server.local else replace(usage, completion=output)


def _unguarded(policy: Policy) -> Policy:
    return structs.replace(policy, guard=structs.replace(policy.guard, window="off"))


def _digests_of(conversation: Conversation) -> list[bytes]:
    return [conversation.toolset.digest, *(message.digest for message in conversation.messages)]


def _recorded(direct: Sent, step: Step, usage: Usage, is_whole: bool) -> Recorded:
    """Bills the request as `serve` would have, had it got this usage."""
    record = RequestRecord(model=step.turn.model, time=round((step.turn.at or 0) * 1e6))
    record.planned(direct.plan.figures, rewritten=False)
    record.answered(usage, direct.planner.charge_for(direct.plan, usage))
    record.closed(200)
    if has_stand_in_tools(step.source.conversation.toolset):  # the filler in the system prompt stands for them
        record.causes["system"] = record.causes.get("system", 0) + record.causes.pop("tools", 0)
    prompt = direct.planner.charge_for(direct.plan, replace(usage, completion=0, passes=(), searches=0)).sent_usd or 0
    return Recorded(record, prompt if usage.prompt else None, (record.sent_usd or 0) - prompt, is_whole)


def _truncated(direct: Billed, guarded: Sent) -> Billed:
    """What a server that cuts the prompt reads afresh. Only a proxy that knows the window has that figure."""
    forecast = guarded.plan.forecast
    cached = direct.tokens - round(forecast.direct_tokens - forecast.direct_cached)
    return direct._replace(cached=max(cached, 0), broke=True, cost=guarded.record.direct_cost)


def _billed(sent: Sent, edited: bool, ratio: float, usage: Usage) -> Billed:
    """`edited`: the client itself changed what it had sent before. `ratio`: the model's tokens to one of ours."""
    plan, record, forecast = sent.plan, sent.record, sent.plan.forecast
    is_cold = (forecast.expired and not forecast.outlasts) or sent.planner.provider.rule == "none"
    tokens = round(plan.estimated * ratio)
    # The price goes by the prompt's real size, and by the tier that the log names.
    terms = Usage(tokens, model=usage.model, tier=usage.tier, speed=usage.speed, region=usage.region)
    priced, layers = sent.planner.charge_for(plan, terms), max(sum(record.layers.values()), 1)
    return Billed(
        {layer: round(size * tokens / layers) for layer, size in record.layers.items()},
        tokens,
        0 if is_cold else round(forecast.cached * tokens / max(forecast.tokens, 1)),
        edited or bool(record.breaks),
        Fit.FITTED if record.overflow == "fit" else Fit.FITS,
        record.window,
        plan.estimated,
        record.sent_cost * plan.estimated / max(record.usage.get("prompt", 0), 1),
        None if priced.sent_usd is None else priced.token_usd,
    )


def _with_rereads(
    billed: Billed, sent: Sent, rereads: Rereads, messages: Sequence[Message], quotes: Sequence[Quote]
) -> Billed:
    plan = sent.plan
    rereads.sent(plan.estimated, billed.cached * plan.estimated // max(billed.tokens, 1), billed.broke)
    fetched = rereads.missing(plan.prompt, messages, quotes)
    cost = rereads.cost(sent.planner.provider, plan.forecast.expired, fetched)
    return billed._replace(cost=billed.cost + cost, reread=bool(fetched))

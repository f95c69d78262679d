"""Sends the same runs direct and under each policy, request by request, at the times that the logs give."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from trimtab.conversation.model import Conversation
from trimtab.dialects.base import Usage
from trimtab.policy.schema import Policy
from trimtab.simulation.comparison import DIRECT, Billed, Column, Comparison, Recorded
from trimtab.simulation.replay import Fit, Proxy, Sent
from trimtab.traces.logged import Turn
from trimtab.traces.runs import Run
from trimtab.upstream.profile import ModelProfile

# Between requests that have no time: so short that no cache expires.
STEP_SECONDS = 10

PolicyFor = Callable[[str], Policy]


@dataclass(slots=True)
class _Clock:
    now: float

    def __call__(self) -> float:
        return self.now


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
        comparison, before = self.comparison, list[bytes]()
        direct_column, *columns = comparison.columns
        comparison.begin(run)
        self._clock.now = next((step.turn.at for step in run.steps if step.turn.at), self._clock.now) - STEP_SECONDS
        for step in run.steps:
            self._clock.now = step.turn.at or self._clock.now + STEP_SECONDS
            request, dialect = step.request(self._model), step.source.dialect
            digests = _digests_of(request.conversation)
            edited, before = digests[: len(before)] != before, digests
            sent = await self._direct.send(dialect, request, step.reply)
            comparison.note(request.model, sent.planner.provider, self._recorded(sent, step.turn))
            # With no window to guard, `off` is direct.
            same = {} if self._server.window or request.num_ctx else {"off": sent}
            through = {
                name: same.get(name) or await proxy.send(dialect, request, step.reply)
                for name, proxy in self._proxies.items()
            }
            direct = _billed(sent, edited)._replace(window=self._server.window or request.num_ctx)
            if direct.window and direct.tokens > direct.window:
                direct = direct._replace(fit=Fit.OVERFLOWS)
                direct = _truncated(direct, through["lossless"]) if self._server.truncates else direct
            direct_column.runs[-1].append(direct)
            for column, sent in zip(columns, through.values(), strict=True):
                # A refusal saves nothing: the work is still to be done.
                refused = direct._replace(fit=Fit.OVERFLOWS, window=sent.record.window)
                column.runs[-1].append(refused if sent.plan.refusal else _billed(sent, edited))
                column.failures.update(sent.record.failed_stages)
            advance()

    def _recorded(self, sent: Sent, turn: Turn) -> Recorded:
        def usd(usage: Usage) -> float:
            return sent.planner.charge_for(sent.plan, usage).sent_usd or 0.0

        usage = turn.usage or Usage()
        output = usage.completion or (turn.reply.tokens if turn.reply else 0)
        is_known = usage.prompt and not self._model and not self._server.local
        prompt_usd = usd(replace(usage, completion=0)) if is_known else None
        return Recorded(prompt_usd, usd(Usage(completion=output)) - usd(Usage()), usage.prompt or 0)


def _unguarded(policy: Policy) -> Policy:
    return structs.replace(policy, guard=structs.replace(policy.guard, window="off"))


def _digests_of(conversation: Conversation) -> list[bytes]:
    return [conversation.toolset.digest, *(message.digest for message in conversation.messages)]


def _truncated(direct: Billed, guarded: Sent) -> Billed:
    """What a server that cuts the prompt reads afresh. Only a proxy that knows the window has that figure."""
    forecast, record = guarded.plan.forecast, guarded.record
    cached = direct.tokens - round(forecast.direct_tokens - forecast.direct_cached)
    return direct._replace(cached=max(cached, 0), broke=True, cost=record.direct_cost, usd=record.direct_usd)


def _billed(sent: Sent, edited: bool) -> Billed:
    """`edited`: the client itself changed what it had sent before."""
    plan, record = sent.plan, sent.record
    cached = 0 if plan.forecast.expired or sent.planner.provider.rule == "none" else plan.forecast.cached
    return Billed(
        dict(record.layers),
        plan.estimated,
        round(cached * plan.estimated / max(plan.forecast.tokens, 1)),
        edited or bool(record.breaks),
        Fit.FITTED if record.overflow == "fit" else Fit.FITS,
        record.window,
        record.sent_cost,
        record.sent_usd,
    )

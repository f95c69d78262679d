"""A relayed request's books: what each round cost, what it taught, and the figures that the client is shown."""

import time

from trimtab.dialects.base import Round
from trimtab.engine.job import Job
from trimtab.engine.learning import learn
from trimtab.engine.planner import Plan, Planner
from trimtab.rewrite.cost import bill
from trimtab.server.client import Headers
from trimtab.telemetry.record import RequestRecord


class Books:
    def __init__(self, job: Job, planner: Planner, began: float) -> None:
        self._job, self._record, self._planner, self._began = job, job.record, planner, began

    def answered(self, plan: Plan, reply: Round, last: bool) -> None:
        job, sizing, decider = self._job, self._planner.sizing, self._planner.decider
        self._record.usages.append(reply.usage)
        if not last:
            self._record.cost_sent += reply.usage.completion or 0
        with job.failing_open("learning"):
            if not job.dry:
                sizing.learn_from_usage(plan.estimated, reply.usage, plan.rendered)
                if last and reply.complete and decider and plan.state:
                    learn(job, decider.history, plan.state, reply)
            elif plan.state:
                sizing.learn_from_usage(plan.state.received, reply.usage, rendered=False)

    def went_round(self, before: Plan, plan: Plan) -> None:
        breaks = plan.state.report.breaks if plan.state else []
        self._record.extra += plan.tokens
        self._record.cost_sent += bill(plan.tokens, 0 if breaks else before.tokens, self._planner.settings)
        self._record.breaks = [*self._record.breaks, *breaks]

    def retried(self, refused: Plan, plan: Plan) -> None:
        """A request that the upstream refused is not billed, so the retry takes its place."""
        record, sizing = self._record, self._planner.sizing
        record.overflow, record.outcome = "retry", "rewritten"
        if record.own_calls:  # a later round
            record.extra += plan.tokens - refused.tokens
            return
        record.sent, record.window = plan.tokens, sizing.window
        record.cost_sent = bill(plan.tokens, 0, self._planner.settings)
        if state := plan.state:
            record.received = max(record.received, sizing.expected(state.received))
            record.layers, record.removed, record.breaks = plan.layers, state.removed, state.report.breaks

    def first_byte(self) -> None:
        if self._record.first_byte_seconds is None:
            self._record.first_byte_seconds = time.perf_counter() - self._began


def figures_of(record: RequestRecord) -> Headers:
    sent = record.received if record.shadow else 0 if record.outcome == "refused" else record.sent
    headers = [(b"x-trimtab-tokens-received", b"%d" % record.received), (b"x-trimtab-tokens-sent", b"%d" % sent)]
    if record.shadow:
        headers.append((b"x-trimtab-tokens-shadow", b"%d" % record.sent))
    if record.overflow and not record.shadow:
        headers.append((b"x-trimtab-overflow", record.overflow.encode()))
    return headers

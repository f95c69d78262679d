"""How one request goes into the ledger, and which side of a rollout it is on."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace

from trimtab.dialects.base import ChatRequest
from trimtab.engine.caller import Caller
from trimtab.engine.plan import Plan
from trimtab.ledger.labels import Labels, labels_of, rollout_place
from trimtab.ledger.prompts import Exchange
from trimtab.ledger.times import now
from trimtab.policy.schema import Policy
from trimtab.telemetry.record import RequestRecord

# W3C Trace Context: the version, the trace, the parent span and the flags.
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(?=-|$)")


class Filing:
    """The request's path fills it in as it learns more."""

    __slots__ = ("_caller", "_headers", "_labels", "exchange", "policy", "rollout")

    def __init__(self, caller: Caller, headers: Mapping[bytes, bytes]) -> None:
        self._caller, self._headers = caller, headers
        self._labels: Labels | None = None
        self.policy = caller.team.policy
        self.rollout: float | None = None  # the share, where chance chose the request's mode
        self.exchange: Exchange | None = None

    def new_record(self, request_id: str, dialect: str) -> RequestRecord:
        record = RequestRecord(
            id=request_id, time=now(), team=self._caller.team.name, dialect=dialect, began=time.perf_counter()
        )
        record.parsed("", self._caller.is_shadowed(self.policy))
        return record

    def label(self, record: RequestRecord) -> None:
        """Says whose request it was."""
        labels = self._labels or labels_of(self._headers, self._caller.user)
        record.user, record.conversation, record.thread = labels.user, labels.conversation, labels.thread
        record.agent, record.project, record.rollout = labels.agent, labels.project, self.rollout
        if found := _TRACEPARENT.match(self._headers.get(b"traceparent", b"").strip()):
            record.traceparent = found[0].decode()

    @property
    def prompt_bytes(self) -> int:
        return len(self.exchange.received) + len(self.exchange.sent or b"") if self.exchange else 0

    def assign(self, request: ChatRequest, policy: Policy) -> Caller:
        """Labels the request. Returns its caller, held back in shadow if the rollout has not reached it."""
        caller, self.policy = self._caller, policy
        if policy.record == "off" and policy.rollout == 1:
            return caller
        self._labels = labels_of(self._headers, caller.user or request.user, request.conversation.messages)
        if policy.rollout == 1 or caller.is_shadowed(policy):
            return caller
        self.rollout = None if request.bypass else policy.rollout
        return replace(caller, held_back=rollout_place(caller.team.name, self._labels.conversation) >= policy.rollout)

    def planned(self, request: ChatRequest, plan: Plan) -> None:
        """A later plan for the same request takes the place of this one."""
        if self.policy.record == "prompts":
            sent, contacts = None if plan.refusal else plan.body, self.policy.notes.allow_contacts
            self.exchange = Exchange(request.body, sent, request.conversation.messages, contacts, self._caller.sender)

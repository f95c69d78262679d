"""How one request goes into the ledger, and which side of a rollout it is on."""

from collections.abc import Mapping
from dataclasses import replace

from trimtab.dialects.base import ChatRequest
from trimtab.engine.caller import Caller
from trimtab.engine.plan import Plan
from trimtab.ledger.labels import Labels, labels_of, rollout_place
from trimtab.ledger.prompts import Exchange
from trimtab.ledger.times import now
from trimtab.policy.schema import Policy


class Filing:
    """The request's path fills it in as it learns more."""

    __slots__ = ("_caller", "_headers", "_labels", "exchange", "policy", "rollout", "time")

    def __init__(self, caller: Caller, headers: Mapping[bytes, bytes]) -> None:
        self._caller, self._headers = caller, headers
        self._labels: Labels | None = None
        self.time, self.policy = now(), caller.team.policy
        self.rollout: float | None = None  # the share, where chance chose the request's mode
        self.exchange: Exchange | None = None

    @property
    def labels(self) -> Labels:
        return self._labels or labels_of(self._headers, self._caller.user)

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
            self.exchange = Exchange(
                request.body, sent, request.conversation, plan.state, contacts, self._caller.sender
            )

"""Decides prompts with no server."""

import json
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from tests.support import wire
from trimtab.conversation.steps import step_ends
from trimtab.dialects.registry import DIALECTS
from trimtab.policy.folder import PolicyFolder
from trimtab.providers.models import Route, describe
from trimtab.rewrite.agent_stats import AgentStats
from trimtab.rewrite.anchor import send
from trimtab.rewrite.apply import apply
from trimtab.rewrite.decide import decide
from trimtab.rewrite.edits import Change, Open
from trimtab.rewrite.facts import Balance, Facts
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.strategy import when_it_pays
from trimtab.rewrite.view import View


@cache
def policy_of(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "default.yaml").write_text(text)
        return PolicyFolder(Path(folder)).teams.get("default").policy


def parsed(request, dialect="openai"):
    return DIALECTS[wire.PATHS[dialect]].parse(json.dumps(wire.convert(dialect, {"model": "m", **request})).encode())


def facts_of(conversation, policy="", limit=None, local=False):
    policy = policy_of(policy)
    provider = describe("m", Route(local), None, policy.cache)
    return Facts(conversation, policy, provider, when_it_pays, Limits(limit, limit, policy.budget.max_tokens))


class Session:
    """One conversation, a step at a time, as a running proxy decides it."""

    def __init__(self, stats=None):
        self.changes = [Change((Open(stats or AgentStats()),))]
        self.sent, self.views, self.balances = View(stats=stats or AgentStats()), [], [Balance()]

    def advance(self, facts):
        """Takes the steps that it has not seen. Gives the newest view, as it is before it is sent."""
        for end in step_ends(facts.conversation.messages)[len(self.views) :]:
            self.step(end, facts)
        return self.views[-1]

    def step(self, end, facts):
        decided = decide(self.sent, end, replace(facts, balance=self.balances[-1]))
        for _, error in decided.failures:
            raise error
        view, bill, (direct, sent) = decided.view, facts.provider.bill, self.balances[-1]
        direct += bill(view.received, view.sent.received)
        self.balances.append(Balance(direct, sent + bill(view.tokens, view.cached_tokens(facts.provider))))
        self.changes += [*decided.changes, Change((send(view, facts),))]
        self.sent = apply(self.changes[-1:], view, facts.conversation)
        self.views.append(view)


def fold(conversation, policy="", limit=None, *, local=False, session=None):
    """The view at the newest step. Give the same `session` again to go on from there."""
    return (session or Session()).advance(facts_of(conversation, policy, limit, local))


def folded(messages, policy="", limit=None, tools=(), **options):
    return fold(parsed({"messages": messages, "tools": list(tools)}).conversation, policy, limit, **options)


def texts(state):
    return [slot.entry.message.text for slot in state.slots]

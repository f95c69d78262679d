"""All that one request writes to the store: before its prompt is sent, and after its last reply."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from trimtab.dialects.base import Round
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.journal.account import Account
from trimtab.engine.journal.chain import reply_ids
from trimtab.engine.journal.journal import Journal
from trimtab.engine.journal.storage import Head, head_of
from trimtab.engine.last_request import latest_draft
from trimtab.engine.past import Past
from trimtab.engine.plan import Plan
from trimtab.engine.setting import Setting
from trimtab.rewrite.breakpoints import long_end
from trimtab.rewrite.edits import Hide


class Commits:
    def __init__(self, setting: Setting, caller: Caller, engine: Engine) -> None:
        self._setting, self._caller, self._chores = setting, caller, engine.chores
        self._journal, self._account = Journal(), Account()  # as they were written before sending

    async def before_sending(self, plan: Plan, past: Past, account: Account) -> None:
        """So that a retry, or the next step, finds this prompt on any worker. A refused prompt leaves no head."""
        setting, storage, journal = self._setting, self._setting.storage, plan.journal
        assert journal and plan.view
        values = {}
        if not setting.shadow:
            limit = min(filter(None, (setting.window.sizing.window, setting.policy.budget.max_tokens)), default=None)
            has_tools, figures = bool(setting.request.conversation.toolset.tools), plan.figures
            values = latest_draft(self._caller, has_tools, limit, plan.view, figures.tokens_sent, figures.layers)
        if not plan.refusal:
            heads = storage.heads(self._head(journal, past, account), journal)
            if past.caught_up:
                heads |= storage.unsent_heads(head_of(past.journal, account))
            values |= storage.remember(journal, heads)
            long = long_end(plan.prompt, setting.provider)
            setting.visit = structs.replace(setting.visit, at=setting.now, long=long)
            values |= setting.visits.drafts(setting.visit)
        self._journal, self._account = journal, account
        if await storage.write(values):
            self._journal = replace(journal, stored=len(journal.checkpoints), agreed=len(journal.entries))
            if not plan.refusal:
                with setting.record.failing_open("visits"):
                    await setting.visits.count()

    async def after_reply(
        self, journal: Journal, past: Past, account: Account, turns: Sequence[Hide], reply: Round
    ) -> None:
        """The client's response ends only once the store has whatever its next request could not do without."""
        setting, storage, written = self._setting, self._setting.storage, self._journal
        if journal.entries[: len(written.entries)] == written.entries:
            journal = replace(journal, stored=written.stored, agreed=max(journal.agreed, written.agreed))
        head, heads = self._head(journal, past, account, answered=True), {}
        is_opening, has_twin = setting.chain.newest == 0, setting.found.repeat is not None
        has_changed = journal.id != written.id
        if turns or has_twin or is_opening:
            said = "".join(turn.text for turn in turns) + reply.text
            heads = storage.reply_heads(head, journal, reply_ids(said, reply.client_calls), hidden=bool(turns))
        if not turns and (has_changed or past.is_new or account.differs_from(self._account)):
            heads |= storage.heads(head, journal)
        if heads and (has_changed or has_twin):
            await storage.write(storage.remember(journal, heads))
        elif heads:
            self._chores.later("journal", storage.write(storage.remember(journal, heads)))

    def _head(self, journal: Journal, past: Past, account: Account, answered: bool = False) -> Head:
        setting = self._setting
        if setting.storage.is_shared and (account.contended or account.thinking_refusals) and not past.caught_up:
            account = structs.replace(account, contended=False, thinking_refusals=0)
        parent, terms = setting.found.journal.id, setting.storage.terms
        return head_of(
            journal, account, parent=parent, inherited=len(past.journal.entries), terms=terms, answered=answered
        )

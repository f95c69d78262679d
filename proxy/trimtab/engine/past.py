"""What was sent before this request, by the journal, and by a guess for the steps that it lacks."""

from dataclasses import dataclass, replace

from msgspec import structs

from trimtab.conversation.model import Conversation
from trimtab.engine.journal.account import Account
from trimtab.engine.journal.entries import unpacked
from trimtab.engine.journal.journal import Journal
from trimtab.engine.offload import computed
from trimtab.engine.setting import Setting
from trimtab.rewrite import rules
from trimtab.rewrite.apply import apply
from trimtab.rewrite.catch_up import decide_each, take_as_they_came
from trimtab.rewrite.decide import Decided
from trimtab.rewrite.edits import Attach, Change, DropThinking, Note, Open, Send
from trimtab.rewrite.facts import Balance, Facts
from trimtab.rewrite.view import View


@dataclass(frozen=True, slots=True)
class Past:
    journal: Journal  # up to the step before the newest
    account: Account
    is_new: bool = False  # no step of it was seen before
    caught_up: bool = False  # some of its steps were worked out only now
    drifted: bool = False  # they may have been sent otherwise
    overflowed: bool = False  # the guard acted on one of them
    repeat: tuple[Change, ...] = ()  # what an earlier try at this request made of the newest step

    @property
    def repeated_notes(self) -> list[Note]:
        return [
            note for change in self.repeat for edit in change.edits if isinstance(edit, Attach) for note in edit.notes
        ]


async def past_of(setting: Setting, facts: Facts) -> Past:
    chain, found, is_shared = setting.chain, setting.found, setting.storage.is_shared
    journal, account, known = found.journal, found.account or Account(), found.journal.view.step
    if repeat := await _repeated(setting):
        return repeat
    if account.shadow and not setting.shadow:
        return await _caught_up(Journal(), Account(), known + 1, setting, facts)
    if known == chain.newest - 1 and found.account:
        return Past(journal, account)
    if found.account is None:
        # Bound thinking that we never saw was signed for the client's own prompt, unless the store has lost ours.
        is_signed = any(message.signature for message in chain.conversation.messages)
        came_direct = is_signed and facts.provider.binds_thinking and is_shared and not setting.shadow
        past = await _caught_up(journal, account, chain.newest * came_direct, setting, facts)
        return replace(past, is_new=True, drifted=chain.newest > 0 and not is_shared)
    if found.is_unsent:
        return await _caught_up(journal, account, 0, setting, facts)

    # The client has edited its history, the store has lost steps, or another worker has served them and could not store
    # them. While that lasts, each worker gives up what only it knows, and keeps to what any other would decide alike.
    # So the two never alternate.
    gives_up, was_contended = journal.agreed < len(journal.entries), account.contended
    if gives_up:
        entries = journal.entries[: journal.agreed]
        journal = await computed(lambda: Journal().replayed(entries, chain), setting.chars_between(-1, known) // 4)
    account = structs.replace(account, contended=not is_shared)
    facts = replace(facts, hold=facts.hold or account.contended)
    past = await _caught_up(journal, account, 0, setting, facts, stale_at=known + 1 if gives_up else None)
    may_differ = found.was_edited if is_shared else not was_contended
    return replace(past, drifted=gives_up or may_differ)


async def past_as_it_came(setting: Setting, facts: Facts) -> Past:
    """The client's own history, for when what we made of it cannot go on."""
    account = setting.found.account or Account()
    past = await _caught_up(Journal(), account, setting.chain.newest, setting, facts)
    return replace(past, account=account, is_new=setting.found.account is None, drifted=setting.found.was_edited)


async def _repeated(setting: Setting) -> Past | None:
    """A retry gets the prompt of its first try. A new conversation that only opens like an old one does not."""
    head, found, chain = setting.found.repeat, setting.found, setting.chain
    if head is None or head.account.shadow != setting.shadow:
        return None
    is_alike = (head.terms, head.parent) == (setting.storage.terms, found.journal.id)
    is_retry = is_alike and (chain.newest > 0 or not head.answered)
    if not (is_retry or setting.request.must_repeat) or not (whole := await setting.storage.journal_of(head)):
        return None
    if not _offers_what_is_asked(whole.view, chain.conversation):
        return None
    before, own = whole.entries[: head.inherited], whole.entries[head.inherited :]
    journal = found.journal
    if not before or journal.id != before[-1].nonce:
        journal = await computed(
            lambda: Journal().replayed(before, chain), setting.chars_between(-1, chain.newest) // 4
        )
    changes = [change for entry in own for change in unpacked(entry, chain)]
    if not isinstance(changes[-1].edits[-1], Send):
        changes = [change for entry in own[:-1] for change in unpacked(entry, chain)]  # that turn was never sent
    account = structs.replace(found.account or head.account, at=head.account.at)
    return Past(journal, account, is_new=found.account is None, repeat=tuple(changes[:-1]))


def _offers_what_is_asked(view: View, conversation: Conversation) -> bool:
    """A request with other tools, or one that demands a tool that was pruned, is no retry."""
    tools, offered = conversation.toolset.tools, {offer.tool.name for offer in view.offers}
    has_chosen = all(tool.name in offered for tool in tools if tool.name in conversation.chosen_tools)
    return not tools or (view.toolset == view.declared and has_chosen)


async def _caught_up(
    journal: Journal, account: Account, untouched: int, setting: Setting, facts: Facts, stale_at: int | None = None
) -> Past:
    """The first `untouched` steps went on as they came. `stale_at`: the step that brought the last stale thinking."""
    chain, first = setting.chain, journal.view.step + 1
    opening = () if journal.entries else (Change((Open(await setting.learning.stats(chain.conversation)),)),)
    notes = (
        {} if account.contended else await _notes_of_last_request(range(max(first, untouched), chain.newest), setting)
    )
    facts = replace(facts, balance=account.balance, expired=False, must_extend=False)

    def walk() -> tuple[Decided, Journal, Balance]:
        decided = Decided(apply(opening, journal.view, chain.conversation), list(opening))
        bills = [take_as_they_came(decided, chain.ends[first:untouched], facts)]
        middle = chain.newest if stale_at is None else min(stale_at + 1, chain.newest)
        bills.append(decide_each(decided, chain.ends[max(first, untouched) : middle], facts, notes))
        if stale_at is not None and rules.is_bound(decided.view, facts):
            decided.make(Change((DropThinking(0), Send()), "thinking"), facts)
        bills.append(decide_each(decided, chain.ends[middle : chain.newest], facts, notes))
        return decided, journal.extended(decided, chain), Balance(*map(sum, zip(*bills, strict=True)))

    decided, extended, bill = await computed(walk, setting.chars_between(first - 1, chain.newest - 1))
    for failure in decided.failures:
        setting.record.stage_failed(*failure)
    account = structs.replace(account, direct=account.direct + bill.direct, sent=account.sent + bill.sent)
    return Past(extended, account, caught_up=first < chain.newest, overflowed=decided.overflowed)


async def _notes_of_last_request(steps: range, setting: Setting) -> dict[int, tuple[Note, ...]]:
    """By step. A run that we join in mid-task gets the notes for its task."""
    chain = setting.chain
    if not steps or chain.request_at(chain.newest):
        return {}
    step = await computed(lambda: next((step for step in reversed(steps) if chain.request_at(step)), None))
    if step is None:
        return {}
    view = setting.found.journal.view
    return {step: await setting.notes.select(chain, chain.request_at(step), view, view.notes, setting.limits().soft)}

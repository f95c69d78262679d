"""What a prompt is made of, what its client changed, and why it was not cut: the facts behind `trimtab why`."""

from collections.abc import Iterator
from typing import NamedTuple

from trimtab.conversation.model import Conversation, digest_of
from trimtab.conversation.steps import Kind
from trimtab.engine.outline import place_in_system, place_in_tools
from trimtab.engine.past import Past
from trimtab.engine.setting import Setting
from trimtab.providers.bill import Makeup
from trimtab.providers.makers import FIVE_MINUTES
from trimtab.rewrite import rules
from trimtab.rewrite.anchor import has_pressure
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import Slot, View


class ClientChange(NamedTuple):
    place: str = ""
    intact: int | None = None  # of a change in the opening: our tokens before it that a cache can still serve


def client_change(setting: Setting, past: Past, view: View) -> ClientChange:
    """The first place where this request differs from its conversation's last."""
    conversation, visit = setting.request.conversation, setting.visit
    previous = setting.visits.previous
    if past.account.model not in (b"", digest_of(setting.request.model)[:4]):
        return ClientChange("the model", 0)
    if previous is None and past.journal.view.declared not in (b"", conversation.toolset.digest):
        return ClientChange("the list of tools", 0)
    if previous is None:
        # The journal knows an earlier step of this history, and nobody has sent the step before this one.
        is_edited = bool(setting.found.journal.entries) and past.caught_up and setting.storage.is_shared
        return ClientChange(f"its history after step {setting.found.journal.view.step}" if is_edited else "")
    if previous.tools != visit.tools:
        return ClientChange(place_in_tools(previous.tools_sketch, conversation), 0)
    if previous.system != visit.system:
        intact = view.tool_tokens if setting.provider.rule == "prefix" else 0
        return ClientChange(place_in_system(previous.system_sketch, conversation), intact)
    return ClientChange("the end of its previous request" if visit.changed_ending else "")


def makeup_of(view: View, setting: Setting, change: ClientChange, idle: float | None, is_unseen: bool) -> Makeup:
    """Of the prompt that goes upstream, which in shadow mode is the client's."""
    ratio, arrived = setting.window.sizing.ratio, view.slots[view.arrived.start :]
    if setting.shadow:
        tools, new = view.declared_tokens, view.received - view.sent.received
    else:
        tools, new = view.tool_tokens, sum(slot.tokens for slot in arrived)
    repeated = [] if setting.shadow else list(_fetched_again(view, setting.request.conversation))
    newest = [slot for slot in repeated if slot.step == view.step]
    return Makeup(
        tools * ratio,
        view.system_tokens * ratio,
        None if is_unseen else new * ratio,
        client_changed=bool(change.place),
        intact=None if change.intact is None else change.intact * ratio,
        paused=(idle or 0) > (setting.provider.lifetime or FIVE_MINUTES),
        refetched=sum(slot.original.tokens for slot in newest) * ratio,
        refetched_before=sum(slot.original.tokens for slot in repeated if slot.step < view.step) * ratio,
        only_refetched=0 < len(newest) == sum(slot.kind is not Kind.TURN for slot in arrived) and not view.request,
    )


def _fetched_again(view: View, conversation: Conversation) -> Iterator[Slot]:
    """The results that only repeat what we had cut. A file that has changed would have been read again anyway."""
    if not view.has_cut:
        return
    outer = (*view.slots, *(each for batch in view.collapsed for each in batch.slots))
    firsts: dict[bytes, int] = {}
    for slot in (each for whole in outer for each in whole.members or (whole,) if each.refetched):
        if (index := slot.entry.source) is None:
            continue
        firsts = firsts or {message.digest: at for at, message in reversed(list(enumerate(conversation.messages)))}
        # An agent may answer a second read with a notice, in whose place we put the text back.
        if firsts[slot.original.digest] < index or len(slot.output) > len(slot.original.text):
            yield slot


def why_not_cut(view: View, facts: Facts) -> str:
    """Empty if it was cut, or if its policy makes no cuts."""
    if view.has_cut or facts.policy.results.keep_last == "off":
        return ""
    if not has_pressure(view):
        return "too_short"
    results = [slot for slot in view.slots if slot.kind is Kind.RESULT]
    if 2 * sum(slot.tokens for slot in results if slot.locked) > sum(slot.tokens for slot in results):
        return "unknown_field"
    return "no_break_pays" if rules.may_break(view, facts) else "waiting"

"""The request that renews a conversation's long-lived entry in Claude's cache, and makes no reply."""

from dataclasses import dataclass

from trimtab.conversation.model import OPENING, Entry, Message, Prompt, Role
from trimtab.dialects.base import ChatRequest, Overrides, Usage
from trimtab.engine.billing import Meter
from trimtab.engine.setting import Setting
from trimtab.engine.visits import Visits
from trimtab.providers.bill import Forecast
from trimtab.providers.makers import HOUR
from trimtab.providers.rules import RULES
from trimtab.rewrite.breakpoints import long_end
from trimtab.rewrite.visits import Visit
from trimtab.telemetry.record import Charge


@dataclass(frozen=True, slots=True)
class Renewal:
    request: ChatRequest
    prompt: Prompt
    entries: int  # how many of the last prompt's leading entries it renews
    upstream: str | None  # the policy's
    meter: Meter
    visits: Visits
    visit: Visit

    def body(self) -> bytes:
        return self.request.render(self.prompt, Overrides(breakpoint_key=RULES["marks"].breakpoint_key, renews=True))

    def charge(self, usage: Usage) -> Charge:
        """Going direct there would have been no such call."""
        tokens = usage.prompt or self.prompt.tokens
        charge = self.meter.charge(Forecast(tokens, tokens, 0, 0, long_written=tokens), usage, hidden=True, extra=True)
        return charge._replace(causes={"expired" if usage.cache_read == 0 else "history": charge.sent})


def renewal_of(sent: Prompt, anchor: int, setting: Setting) -> Renewal | None:
    """None unless the policy asks for renewals and the prompt has an entry that lasts an hour.

    Of a client that gives all of its prompt an hour, the steps after `anchor` are left out: a pause shortens them.
    """
    policy, provider, request = setting.policy, setting.provider, setting.request
    if policy.cache.keep_warm == "off" or setting.shadow or not request.can_renew:
        return None
    if provider.rule != "marks" or not provider.takes_breakpoints or setting.is_compacting:
        return None
    end = anchor or len(sent.entries) if provider.lifetime >= HOUR else long_end(sent, provider)
    if not end or (setting.visit.requests == 1 and not request.conversation.toolset.tools):
        return None
    stop = end
    while stop < len(sent.entries) and sent.entries[stop].message.role is Role.RESULT:
        stop += 1  # a call needs its results
    entries = list(sent.entries[:stop])
    if entries[-1].message.role in (Role.SYSTEM, Role.ASSISTANT):
        entries.append(Entry(Message(Role.USER, ".")))
    offers = [offer for offer in sent.offers if offer.after is None or offer.after < stop]
    prompt = Prompt(entries, offers, {end - 1: HOUR, OPENING: HOUR})
    meter = Meter(provider, setting.tariff, policy.cache)
    return Renewal(request, prompt, end, policy.upstream, meter, setting.visits, setting.visit)

"""The figures of one planned prompt, and the forecast of its bill."""

from typing import NamedTuple

from trimtab.conversation.model import Prompt, Role
from trimtab.engine.makeup import ClientChange, client_change, makeup_of, why_not_cut
from trimtab.engine.past import Past
from trimtab.engine.setting import Setting
from trimtab.engine.tool_use import tool_use_of
from trimtab.engine.writing import Rendered
from trimtab.providers.bill import Forecast, uncached
from trimtab.rewrite.breakpoints import long_tokens
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import View
from trimtab.telemetry.record import Figures, GuardAction

UNKNOWN_LIFETIME_SECONDS = 3600
# What a conversation does with its tools takes a walk of its history, so it is noted this often, more often at
# first, and whenever a tool is called for the first time.
TOOL_USE_STEPS = 16


class Moment(NamedTuple):
    """Where in its conversation a prompt was decided."""

    past: Past
    facts: Facts
    before: View  # as it was last sent
    overflowed: bool
    is_first_round: bool


def figures_of(written: Rendered, moment: Moment | None, setting: Setting) -> tuple[Figures, Forecast]:
    sizing, view, tokens = setting.window.sizing, written.view, written.tokens
    action: GuardAction = "refuse" if not written.fits else "grow" if setting.window.grew else ""
    figures = Figures(
        tokens_received=tokens,
        tokens_sent=tokens,
        window=sizing.window,
        layers=written.layers,
        overflow=action,
        local=sizing.profile.local,
    )
    if view is None or moment is None:
        return figures, uncached(tokens)
    past, found = moment.past, setting.found
    drifted = past.drifted and moment.is_first_round
    # With no break, only the newest turn had thinking, and the upstream found what came before it changed.
    cause = "thinking" if view.dropped_thinking and not view.broke else view.broke
    cause = "drift" if drifted and cause != "thinking" else cause
    forecast = _forecast(written, view, moment, setting, is_lost=drifted or cause != view.broke)
    last_at = max(past.account.at, setting.visits.previous.at if setting.visits.previous else 0)
    figures.idle_seconds = max(setting.now - last_at, 0) if last_at else None
    change = client_change(setting, past, view) if moment.is_first_round else ClientChange()
    makeup = makeup_of(view, setting, change, figures.idle_seconds, is_unseen=forecast.opens and not last_at)
    forecast = forecast._replace(direct_marked=_direct_marked(setting, view), makeup=makeup)
    figures.tokens_received = round(forecast.direct_tokens)
    if sizing.window and figures.tokens_received > sizing.window:
        forecast = _past_the_window(forecast, view, sizing.window, sizing.profile.truncates)
    if written.fits and (moment.overflowed or past.overflowed):
        figures.overflow = "fit"
    figures.removed = {stage: round(count * sizing.ratio) for stage, count in view.removed_by_stage.items()}
    figures.breaks, figures.repeats = [cause] if cause else [], view.repeats
    figures.step, figures.dropped_thinking = view.step, view.dropped_thinking
    figures.changed, figures.not_cut = change.place, why_not_cut(view, moment.facts)
    if view.step % TOOL_USE_STEPS == 0 or view.called != moment.before.called or view.step.bit_count() == 1:
        conversation = setting.request.conversation
        ours = [offer.tool for offer in view.offers if offer.source is not None]
        figures.tool_use = tool_use_of(conversation, conversation.toolset.tools if setting.shadow else ours)
    own = view.decisions[len(past.journal.view.decisions) if found.account else 0 :]
    figures.decisions = [decision.scaled(sizing.ratio) for decision in own]
    return figures, forecast


def _forecast(written: Rendered, view: View, moment: Moment, setting: Setting, is_lost: bool) -> Forecast:
    """`is_lost`: the earlier steps were sent otherwise."""
    ratio, opened_ago = setting.window.sizing.ratio, setting.visit.opened_ago
    provider, tokens, unseen = moment.facts.provider, written.tokens, moment.past.is_new and moment.is_first_round
    cached, direct_cached = 0 if is_lost else view.cached_tokens(provider), view.sent.received
    pruned = view.declared_tokens - sum(offer.tool.tokens for offer in view.offers if offer.after is None)
    is_large = view.tool_tokens + view.system_tokens >= provider.least_tokens
    marks_opening = provider.marks_opening and provider.takes_breakpoints and view.stats.runs > 0 and is_large
    if unseen:
        # A known agent's tools and system prompt are cached from its last run, unless we chose other tools this time.
        opening, is_shared = view.declared_tokens + view.system_tokens, provider.shares_opening
        ran_lately = opened_ago is not None and opened_ago <= (provider.lifetime or UNKNOWN_LIFETIME_SECONDS)
        direct_cached = opening if ran_lately and is_shared else 0
        is_kept = is_shared or (marks_opening and view.stats.runs > 1)
        cached = opening - pruned if ran_lately and is_kept and not view.pruning.varies else 0
    received, long, expired = (
        tokens + (view.received - view.tokens) * ratio,
        long_tokens(written.prompt, provider),
        moment.facts.expired,
    )
    in_cache, outlasts = tokens - (view.tokens - cached) * ratio if cached else 0, expired and written.long > 0
    if outlasts:
        in_cache = Prompt(written.prompt.entries[: written.long], view.offers).tokens * ratio
    elif unseen and long and opened_ago and provider.lifetime < opened_ago <= provider.long_lifetime:
        # Only our longer lifetime has kept the opening since the agent's last run.
        in_cache, expired, outlasts = (view.tool_tokens + view.system_tokens) * ratio, True, True
    return Forecast(
        tokens,
        in_cache,
        received,
        received - (view.received - direct_cached) * ratio if direct_cached else 0,
        pruned * ratio,
        own_list=view.pruning.active,
        broke=not unseen and (is_lost or bool(view.broke)),
        expired=expired,
        opens=unseen,
        marks_opening=marks_opening,
        own_breakpoints=long > 0,
        outlasts=outlasts,
        long_written=max(long * ratio - (in_cache if outlasts or not expired else 0), 0),
    )


def _direct_marked(setting: Setting, view: View) -> float | None:
    """How many tokens the client's own breakpoints let it read again, where the end of its history is not cached."""
    request, visit, provider = setting.request, setting.visit, setting.provider
    messages, marked = request.conversation.messages, request.caching.marked_messages
    # OpenAI's own entry ends before a closing system message.
    is_cached = provider.rule == "message_ends" and all(each.role is Role.SYSTEM for each in messages[-visit.passing :])
    is_lost = visit.changed_ending and provider.rule in ("marks", "message_ends") and not is_cached
    if not (provider.marks_end or is_lost) or request.caching.has_breakpoints:
        return None
    if marked is None or provider.rule != "marks":
        return 0
    return (view.declared_tokens + sum(message.tokens for message in messages[:marked])) * setting.window.sizing.ratio


def _past_the_window(forecast: Forecast, view: View, window: int, truncates: bool) -> Forecast:
    """A server that truncates reads the window afresh, since its cut moves. One that refuses gives no bill to beat."""
    if not truncates:
        return forecast._replace(direct_tokens=forecast.tokens, direct_cached=forecast.cached, broke=False)
    fixed = min(view.declared_tokens + view.system_tokens, forecast.direct_cached, window)
    return forecast._replace(direct_tokens=window, direct_cached=fixed, broke=True)

"""The figures of one planned prompt, and the forecast of its bill."""

from trimtab.conversation.model import Prompt
from trimtab.engine.pinning import Pinning
from trimtab.engine.rewriter import Written
from trimtab.engine.window import Window
from trimtab.providers.bill import Forecast, Makeup, uncached
from trimtab.rewrite.breakpoints import long_tokens
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.tools.memo import Pruning
from trimtab.telemetry.record import Figures, GuardAction


def figures_of(written: Written, pinning: Pinning | None, window: Window, now: float) -> tuple[Figures, Forecast]:
    sizing, state, tokens = window.sizing, written.state, written.tokens
    action: GuardAction = "refuse" if not written.fits else "grow" if window.grew else ""
    if state is None or pinning is None:
        figures = Figures(
            tokens_received=tokens,
            tokens_sent=tokens,
            window=sizing.window,
            layers=written.layers,
            overflow=action,
            local=sizing.profile.local,
        )
        return figures, uncached(tokens)
    first_round, report = not pinning.choice.hidden, state.report
    lost = ["notes"] if pinning.lost_notes else ["drift"] if pinning.drifted else []
    lost = lost if first_round else []
    if report.dropped_thinking and not report.breaks:
        lost = ["thinking"]  # only the newest turn had any, and the upstream found what came before it changed
    forecast = _forecast(
        state, tokens, sizing.ratio, pinning.is_new and first_round, pinning.opening_is_cached, bool(lost)
    )
    long = long_tokens(written.prompt, state.provider) * sizing.ratio
    outlasts = report.expired and written.long > 0
    cached = Prompt(written.prompt.entries[: written.long], state.offers).tokens * sizing.ratio if outlasts else 0
    forecast = forecast._replace(
        cached=cached or forecast.cached,
        own_breakpoints=long > 0,
        outlasts=outlasts,
        long_written=max(long - (cached if report.expired else forecast.cached), 0),
    )
    received = round(forecast.direct_tokens)
    if sizing.window and received > sizing.window:
        forecast = _past_the_window(forecast, state, sizing.window, sizing.profile.truncates)
    if written.fits and (report.overflowed or pinning.fitted_unseen_steps):
        action = "fit"
    own_decisions = state.decisions[0 if pinning.is_new else len(pinning.history.settled.decisions) :]
    figures = Figures(
        tokens_received=received,
        tokens_sent=tokens,
        window=sizing.window,
        layers=written.layers,
        overflow=action,
        removed={stage: round(count * sizing.ratio) for stage, count in state.removed.items()},
        breaks=list((report.breaks or lost) if pinning.choice.drop_thinking else (lost or report.breaks)),
        repeats=report.repeats,
        local=sizing.profile.local,
        step=state.step,
        idle_seconds=max(now - pinning.previous.at, 0) if pinning.previous else None,
        decisions=[decision.scaled(sizing.ratio) for decision in own_decisions],
        dropped_thinking=report.dropped_thinking,
    )
    return figures, forecast


def _forecast(
    state: FoldState, tokens: int, ratio: float, unseen: bool, ran_lately: bool, lost_cache: bool
) -> Forecast:
    """`tokens` is the prompt's size for the model, and `ratio` its tokens to one of ours.

    `unseen`: no earlier step was ever sent. `lost_cache`: the earlier steps were sent otherwise than `state` has them.
    """
    cached, direct_cached = 0 if lost_cache else state.cached_tokens, state.report.received
    pruned = state.declared_tokens - sum(offer.tool.tokens for offer in state.offers if offer.after is None)
    if unseen:
        # A known agent's tools and system prompt are cached from its last run, unless we chose other tools this time.
        opening, is_shared = state.declared_tokens + state.system_tokens, state.provider.shares_opening
        direct_cached = opening if ran_lately and is_shared else 0
        is_kept = is_shared or (state.marks_opening and state.stats.runs > 1)
        cached = opening - pruned if ran_lately and is_kept and not state.memo(Pruning).varies else 0
    received = tokens + (state.received - state.tokens) * ratio
    return Forecast(
        tokens,
        tokens - (state.tokens - cached) * ratio if cached else 0,
        received,
        received - (state.received - direct_cached) * ratio if direct_cached else 0,
        pruned * ratio,
        own_list=state.memo(Pruning).active,
        broke=not unseen and (lost_cache or bool(state.report.breaks)),
        expired=state.report.expired,
        opens=unseen,
        marks_opening=state.marks_opening,
        makeup=Makeup((state.declared_tokens - pruned) * ratio, state.system_tokens * ratio),
    )


def _past_the_window(forecast: Forecast, state: FoldState, window: int, truncates: bool) -> Forecast:
    """A server that truncates reads the window afresh, since its cut moves. One that refuses gives no bill to beat."""
    if not truncates:
        return forecast._replace(direct_tokens=forecast.tokens, direct_cached=forecast.cached, broke=False)
    fixed = min(state.declared_tokens + state.system_tokens, forecast.direct_cached, window)
    return forecast._replace(direct_tokens=window, direct_cached=fixed, broke=True)

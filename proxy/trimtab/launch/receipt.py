"""The closing lines of `trimtab run`, from the proxies' own metrics."""

from collections.abc import Iterable, Sequence

from prometheus_client.parser import text_string_to_metric_families

from trimtab.telemetry.plain_text import counted, printable

_FAILED = ("refused", "rejected", "upstream_error", "broken")


class Totals:
    def __init__(self, scrapes: Iterable[bytes]) -> None:
        families = (family for scrape in scrapes for family in text_string_to_metric_families(scrape.decode()))
        self._samples = [sample for family in families for sample in family.samples if sample.value]
        self.requests = int(self.of("requests"))

    def of(self, metric: str, **labels: str) -> float:
        name = f"trimtab_{metric}_total"
        return sum(s.value for s in self._samples if s.name == name and labels.items() <= s.labels.items())

    def models(self, metric: str) -> set[str]:
        return {sample.labels["model"] for sample in self._samples if sample.name == f"trimtab_{metric}_total"}


def receipt(totals: Totals) -> list[str]:
    failed = int(sum(totals.of("requests", outcome=outcome) for outcome in _FAILED))
    head = counted(totals.requests, "request") + (f" ({failed:,} failed)" if failed else "")
    sentences = []
    direct, sent = (totals.of("bill_usd", mode="enforce", side=side) for side in ("direct", "sent"))
    if direct or sent:
        sentences.append(f"{_dollars(direct)} direct, {_dollars(sent)} spent: {_change(direct, sent)}")
    direct, sent = (totals.of("bill_usd", mode="shadow", side=side) for side in ("direct", "sent"))
    if direct:
        sentences.append(f"{_dollars(direct)} spent in shadow; trimtab would have {_change(direct, sent)}")
    local = totals.models("prefill_tokens") - totals.models("bill_usd")
    sentences += [f"{printable(model)} is local; {_prefill(totals, model)}" for model in sorted(local)]
    if unpriced := sorted(totals.models("prompt_cost") - totals.models("bill_usd") - local):
        sentences += [f"{printable(model)} has no known price; {_share(totals, model)}" for model in unpriced]
        sentences.append("for dollars, set `prices: {input: USD, output: USD}` in the policy, for a million tokens")
    if unguarded := int(totals.of("unguarded_prompts")):
        sentences.append(f"{counted(unguarded, 'prompt')} passed through unread, outside these figures")
    lines = [f"{head}, {sentences[0]}", *sentences[1:]] if sentences else [head]
    was_cut = any(totals.of(f"{mode}removed_tokens") for mode in ("", "shadow_"))
    return lines + ["`trimtab show` lists the cuts"] * was_cut


def why_nothing(program: str, status: int, other_requests: int, caveats: Sequence[str]) -> list[str]:
    if other_requests:
        reasons = [
            f"It made {counted(other_requests, 'call')} to the proxy, but none with a prompt that trimtab reads."
        ]
    else:
        failure = f"It failed with status {status}." if status > 0 else ""
        reasons = [failure or "It sent no prompt, or sent it elsewhere.", *caveats]
    return [printable(f"no request came through from {program}. {' '.join(reasons)}")]


def _share(totals: Totals, model: str) -> str:
    shadowed = totals.of("shadow_prompt_cost", model=model) and not totals.of("removed_tokens", model=model)
    metric, verb = ("shadow_prompt_cost", "would have ") if shadowed else ("prompt_cost", "")
    direct, sent = (totals.of(metric, model=model, side=side) for side in ("direct", "sent"))
    return f"trimtab {verb}{'saved' if sent <= direct else 'added'} {_percent(direct, sent)} of its prompt bill"


def _prefill(totals: Totals, model: str) -> str:
    """A local server sends no bill. What counts there is the tokens that it reads afresh, and its window."""
    enforced = totals.of("prefill_tokens", model=model, mode="enforce")
    mode, verb = ("enforce", "") if enforced else ("shadow", "would have ")
    direct, sent = (totals.of("prefill_tokens", model=model, mode=mode, side=side) for side in ("direct", "sent"))
    rescued = totals.of("oversized_requests", model=model) - totals.of("team_overflows", model=model, action="refuse")
    rescue = f"rescued {counted(int(rescued), 'oversized prompt')} and " if rescued > 0 else ""
    change = f"saved {_percent(direct, sent)} of" if sent <= direct else f"added {_percent(direct, sent)} to"
    return f"trimtab {verb}{rescue}{change} its prefill"


def _change(direct: float, sent: float) -> str:
    return f"{'saved' if sent <= direct else 'lost'} {_dollars(abs(direct - sent))} ({_percent(direct, sent)})"


def _percent(direct: float, sent: float) -> str:
    return f"{abs(1 - sent / direct) if direct else 0:.0%}"


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or amount < 0.00005 else f"${amount:.4f}"

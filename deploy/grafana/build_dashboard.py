"""Writes dashboards/trimtab.json. Edit this file, then run it: python deploy/grafana/build_dashboard.py"""

import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TARGET = Path(__file__).parent / "dashboards" / "trimtab.json"
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
TEAM = 'team=~"$team"'
WHO = f'{TEAM},model=~"$model"'
DIRECT, SENT, RECEIVED = 'side="direct"', 'side="sent"', 'side="received"'
FAILED, REFUSED = 'outcome=~"upstream_error|broken"', 'outcome="refused"'
ENFORCED, SHADOW = f'{WHO},mode="enforce"', f'{WHO},mode="shadow"'
READ, PROMPT = 'kind="cache_read"', 'kind="prompt"'
USD = "currencyUSD"

LOSS_IS_RED = [(None, "red"), (0, "green")]
ANY_IS_BAD = [(None, "green"), (0.5, "orange")]
NEUTRAL = [(None, "blue")]


def selector(name: str, where: str, scope: str) -> str:
    return f"trimtab_{name}{{{','.join(part for part in (scope, where) if part)}}}"


def total(name: str, where: str = "", by: str = "", scope: str = WHO) -> str:
    """The count over the time range. increase() alone misses a new series' first value, so that is added."""
    series = selector(name, where, scope)
    first = f'label_replace(min_over_time({series}[$__range]) unless {series} offset $__range, "first", "1", "", "")'
    return f"sum by ({by}) (increase({series}[$__range]) or {first})"


def events(name: str, where: str = "", by: str = "", scope: str = WHO) -> str:
    """A whole number, since increase() extrapolates."""
    return f"round({total(name, where, by, scope)})"


def rate(name: str, where: str = "", by: str = "", scope: str = WHO) -> str:
    return f"sum by ({by}) (rate({selector(name, where, scope)}[$__rate_interval]))"


def saved(name: str, before: str, by: str = "", scope: str = WHO) -> str:
    return f"{total(name, before, by, scope)} - {total(name, SENT, by, scope)}"


def saved_share(name: str, before: str, by: str = "", scope: str = WHO) -> str:
    return f"1 - {total(name, SENT, by, scope)} / ({total(name, before, by, scope)} > 0)"


def enforced_share(name: str, before: str, by: str = "") -> str:
    """For a family with no `mode`, where a shadow request adds alike to both sides. That is taken out of the base."""
    whole = total(name, before, by)
    return f"({saved(name, before, by)}) / (({whole} - {total(f'shadow_{name}', before, by)} or {whole}) > 1)"


def rescued(by: str = "") -> str:
    return f"{events('oversized_requests_total', by=by)} - {events('requests_total', REFUSED, by)}"


def p95(buckets: str) -> str:
    return f"histogram_quantile(0.95, {buckets}) >= 0"


def panel(kind: str, title: str, help: str, size: tuple[int, int], queries: list[Json], **rest: Any) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": help,
        "datasource": SOURCE,
        "gridPos": {"w": size[0], "h": size[1]},
        "targets": [{"refId": chr(ord("A") + n), "datasource": SOURCE, **query} for n, query in enumerate(queries)],
        **rest,
    }


def instant(expr: str, **rest: str) -> Json:
    return {"expr": expr, "instant": True, "range": False, **rest}


def colours(steps: list[Any]) -> Json:
    thresholds = {"mode": "absolute", "steps": [{"value": value, "color": colour} for value, colour in steps]}
    return {"color": {"mode": "thresholds"}, "thresholds": thresholds}


def stat(title: str, help: str, expr: str, unit: str = "short", steps: list[Any] = NEUTRAL, width: int = 4) -> Json:
    counts = {"noValue": "0", "decimals": 0} if steps is ANY_IS_BAD and unit == "short" else {"noValue": "none"}
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "colorMode": "value", "graphMode": "none"}
    fields = {"defaults": {"unit": unit, **counts, **colours(steps)}, "overrides": []}
    return panel("stat", title, help, (width, 4), [instant(expr)], options=options, fieldConfig=fields)


def bars(title: str, help: str, expr: str, legend: str, width: int = 8, unit: str = "short") -> Json:
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "orientation": "horizontal", "displayMode": "basic"}
    # Grafana hides the name of a lone bar unless it has a display name.
    defaults = {"unit": unit, "min": 0, "noValue": "none", "displayName": legend, **colours(NEUTRAL)}
    fields = {"defaults": defaults, "overrides": []}
    return panel(
        "bargauge", title, help, (width, 7), [instant(f"sort_desc({expr})")], options=options, fieldConfig=fields
    )


def label(name: str) -> str:
    return f"${{__field.labels.{name}}}"


def graph(title: str, help: str, lines: dict[str, str], unit: str, width: int = 8) -> Json:
    queries = [{"expr": expr, "legendFormat": legend, "range": True} for legend, expr in lines.items()]
    options = {"legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"}}
    fields = {"defaults": {"unit": unit, "custom": {"fillOpacity": 10}}, "overrides": []}
    return panel("timeseries", title, help, (width, 7), queries, options=options, fieldConfig=fields)


def table(title: str, help: str, columns: dict[str, tuple[str, str]], width: int) -> Json:
    """One row for each team and model. `columns` maps a heading to its query and unit."""
    queries = [instant(expr, format="table") for expr, _ in columns.values()]
    names = {f"Value #{chr(ord('A') + n)}": heading for n, heading in enumerate(columns)}
    transformations = [
        {"id": "merge", "options": {}},
        {"id": "organize", "options": {"excludeByName": {"Time": True}, "renameByName": names}},
    ]
    overrides = [
        {"matcher": {"id": "byName", "options": heading}, "properties": [{"id": "unit", "value": unit}]}
        for heading, (_, unit) in columns.items()
    ]
    fields = {"defaults": {"noValue": "-"}, "overrides": overrides}
    return panel("table", title, help, (width, 7), queries, transformations=transformations, fieldConfig=fields)


def glance() -> list[Json]:
    return [
        stat(
            "Net saving, dollars",
            "On enforced requests to models with a known price, after cache breaks and trimtab's own calls.",
            saved("bill_usd_total", DIRECT, scope=ENFORCED),
            USD,
            LOSS_IS_RED,
        ),
        stat(
            "Net saving",
            "Its share of those requests' direct bill, output included. Negative is a loss.",
            saved_share("bill_usd_total", DIRECT, scope=ENFORCED),
            "percentunit",
            LOSS_IS_RED,
        ),
        stat(
            "Prefill saved, local models",
            "Share of the tokens that a local server would have had to read afresh, and did not.",
            saved_share("prefill_tokens_total", DIRECT, scope=ENFORCED),
            "percentunit",
            LOSS_IS_RED,
        ),
        stat(
            "Prompts rescued",
            "Too large for the window as they came, and made to fit. Sent direct, they are truncated or rejected.",
            rescued(),
        ),
        stat(
            "Refused",
            "Requests that got a context-length error from trimtab.",
            events("requests_total", REFUSED),
            steps=ANY_IS_BAD,
        ),
        stat(
            "Added delay, p95",
            "From the request's last byte to the first upstream call.",
            p95(total("team_overhead_seconds_bucket", by="le")),
            "s",
            [(None, "green"), (0.1, "orange"), (0.25, "red")],
        ),
    ]


def savings() -> list[Json]:
    who = "team, model"
    columns = {
        "Direct": (total("bill_usd_total", DIRECT, who, ENFORCED), USD),
        "Saved": (saved("bill_usd_total", DIRECT, who, ENFORCED), USD),
        "Net saving": (saved_share("bill_usd_total", DIRECT, who, ENFORCED), "percentunit"),
        "Prompt bill saved": (enforced_share("prompt_cost_total", DIRECT, who), "percentunit"),
        "Tokens saved": (enforced_share("prompt_tokens_total", RECEIVED, who), "percentunit"),
        "Cache breaks": (events("team_cache_breaks_total", by=who), "short"),
    }
    sides = {"direct": DIRECT, "through trimtab": SENT}
    bill = {name: f"3600 * {rate('bill_usd_total', side, scope=ENFORCED)}" for name, side in sides.items()}
    hits = f"{rate('upstream_tokens_total', READ, who)} / ({rate('upstream_tokens_total', PROMPT, who)} > 0)"
    about = "Enforced requests only. A model with no known price has no dollars: go by its prompt bill."
    return [
        table("Savings by team and model", about, columns, 15),
        graph("The bill, dollars an hour", "Enforced requests only.", bill, USD, 9),
        bars(
            "The bill, by cause",
            "What was paid, shadow requests included. `trimtab why` has advice for each cause.",
            total("cause_usd_total", by="cause"),
            label("cause"),
            15,
            USD,
        ),
        graph(
            "Cache hits",
            "The share of prompt tokens that the upstream read from its cache.",
            {"{{team}} {{model}}": hits},
            "percentunit",
            9,
        ),
    ]


def local() -> list[Json]:
    who = "team, model"
    prefill = total("prefill_tokens_total", DIRECT, who, ENFORCED)
    columns = {
        "Prompts rescued": (f"({rescued(who)}) and {prefill}", "short"),
        "Prefill saved": (saved_share("prefill_tokens_total", DIRECT, who, ENFORCED), "percentunit"),
        "Prefill, direct": (prefill, "short"),
        "Prefill, through trimtab": (total("prefill_tokens_total", SENT, who, ENFORCED), "short"),
    }
    about = "A server that truncates a prompt loses its cache with it, and reads the whole window again."
    return [table("Local models", about, columns, 24)]


def policies() -> list[Json]:
    return [
        bars(
            "Tokens removed, by policy",
            "Counted on every request that goes without them.",
            total("removed_tokens_total", by="policy"),
            label("policy"),
            6,
        ),
        bars(
            "Cache breaks, by reason",
            "The price of removing: after a break, the upstream reads the rest of the prompt afresh.",
            events("team_cache_breaks_total", by="reason"),
            label("reason"),
            6,
        ),
        bars("Tokens sent, by layer", "What is left.", total("layer_tokens_total", by="layer"), label("layer"), 6),
        bars(
            "Tokens as the upstream reports them",
            "`prompt` includes `cache_read` and `cache_write`. A kind is absent if the upstream does not report it.",
            total("upstream_tokens_total", by="kind"),
            label("kind"),
            6,
        ),
    ]


def truncation() -> list[Json]:
    return [
        bars(
            "Requests over the window",
            "Sent direct, these would have been truncated or rejected.",
            events("oversized_requests_total", by="team, model"),
            f"{label('team')} {label('model')}",
        ),
        graph(
            "What the guard did, a minute",
            "One fit leaves room for many steps, so there are fewer fits than requests over the window.",
            {"{{action}}": f"60 * {rate('team_overflows_total', by='action')}"},
            "short",
        ),
        bars(
            "Prompts with no guard (all models)",
            "Passed through as they came, so the upstream may have truncated them. The log has the fix.",
            events("unguarded_prompts_total", by="team, route", scope=TEAM),
            f"{label('team')} {label('route')}",
        ),
    ]


def harm() -> list[Json]:
    who = "team, model"
    columns = {
        "Requests": (events("requests_total", by=who), "short"),
        "Refused": (events("requests_total", REFUSED, who), "short"),
        "Upstream failures": (events("requests_total", FAILED, who), "short"),
        "Repeated calls": (events("repeated_calls_total", by=who), "short"),
        "Own tool calls": (events("own_tool_calls_total", by=who), "short"),
        "Fail-opens": (events("team_fail_opens_total", by=who), "short"),
        "Added delay, p95": (p95(total("team_overhead_seconds_bucket", by=f"{who}, le")), "s"),
        "First token, p95": (p95(total("first_token_seconds_bucket", by=f"{who}, le")), "s"),
    }
    delays = {
        "added by trimtab": p95(rate("team_overhead_seconds_bucket", by="le")),
        "first token": p95(rate("first_token_seconds_bucket", by="le")),
    }
    outcomes = {"{{outcome}}": f"60 * {rate('requests_total', by='outcome')}"}
    return [
        table("Health by team and model", "Many repeated or own calls mean that too much was cleared.", columns, 24),
        stat(
            "Fail-opens (all teams)",
            "Stages that failed and were skipped. The log says where.",
            events("fail_opens_total", scope=""),
            steps=ANY_IS_BAD,
            width=6,
        ),
        stat(
            "Store errors (all teams)",
            "Requests go on without notes and journals.",
            events("store_errors_total", scope=""),
            steps=ANY_IS_BAD,
            width=6,
        ),
        stat(
            "Broken policy files (all teams)",
            "Run `trimtab check`.",
            "sum(max by (team) (trimtab_policy_broken))",
            steps=ANY_IS_BAD,
            width=6,
        ),
        stat("In flight (all teams)", "Requests being served now.", "sum(trimtab_requests_in_flight)", width=6),
        graph("Requests a minute", "By outcome.", outcomes, "short", 12),
        graph("Delay, p95", "trimtab's share beside the wait for the first token.", delays, "s", 12),
    ]


def shadow() -> list[Json]:
    who = "team, model"
    columns = {
        "Saved": (saved("bill_usd_total", DIRECT, who, SHADOW), USD),
        "Net saving": (saved_share("bill_usd_total", DIRECT, who, SHADOW), "percentunit"),
        "Prompt bill saved": (saved_share("shadow_prompt_cost_total", DIRECT, who), "percentunit"),
        "Tokens saved": (saved_share("shadow_prompt_tokens_total", RECEIVED, who), "percentunit"),
        "Cache breaks": (events("shadow_cache_breaks_total", by=who), "short"),
        "Over the window": (events("shadow_oversized_requests_total", by=who), "short"),
        "Guard actions": (events("shadow_overflows_total", by=who), "short"),
    }
    return [
        table("Would-be savings", "These requests went on unchanged, even those over the window.", columns, 16),
        bars(
            "Would-be tokens removed, by policy",
            "Nothing was removed.",
            total("shadow_removed_tokens_total", by="policy"),
            label("policy"),
        ),
    ]


def lay_out(rows: dict[str, list[Json]]) -> list[Json]:
    """Flows each row's panels from left to right over Grafana's 24 columns."""
    placed: list[Json] = []
    bottom = 0
    for title, panels in rows.items():
        position = {"x": 0, "y": bottom, "w": 24, "h": 1}
        placed.append({"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": position})
        x, y = 0, bottom + 1
        for item in panels:
            size = item["gridPos"]
            if x + size["w"] > 24:
                x, y = 0, bottom
            placed.append({**item, "gridPos": {"x": x, "y": y, **size}})
            x, bottom = x + size["w"], max(bottom, y + size["h"])
    return [{"id": n, **item} for n, item in enumerate(placed, 1)]


def choice(name: str, series: str) -> Json:
    return {
        "type": "query",
        "name": name,
        "datasource": SOURCE,
        "query": f"label_values({series}, {name})",
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
        "refresh": 2,
        "sort": 1,
    }


def dashboard() -> Json:
    rows = {
        "At a glance": glance(),
        "What did we save, net?": savings(),
        "What did local servers gain?": local(),
        "Which policy saved it?": policies(),
        "What would have been truncated?": truncation(),
        "Is the proxy hurting anyone?": harm(),
        "Shadow mode: what would we save?": shadow(),
    }
    variables = [
        {"type": "datasource", "name": "datasource", "query": "prometheus"},
        choice("team", "trimtab_requests_total"),
        choice("model", selector("requests_total", "", TEAM)),
    ]
    return {
        "uid": "trimtab",
        "title": "trimtab",
        "schemaVersion": 41,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": variables},
        "panels": lay_out(rows),
    }


if __name__ == "__main__":
    TARGET.write_text(json.dumps(dashboard(), indent=2) + "\n")

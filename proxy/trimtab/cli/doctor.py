"""`trimtab doctor`: checks everything that the proxy depends on, and says what to do about each fault."""

import argparse
import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from trimtab.cli.options import add_policies, add_store, add_upstream, add_upstream_proxy
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.times import parse_time
from trimtab.ledger.totals import ranked
from trimtab.policy.folder import PolicyFolder
from trimtab.policy.problems import PolicyError
from trimtab.policy.teams import Team
from trimtab.recognise.agents import WINDOW_NEEDS
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.open import open_store
from trimtab.telemetry.plain_text import counted
from trimtab.upstream.address import Address
from trimtab.upstream.calls import call
from trimtab.upstream.client import Headers, Upstream, UpstreamError
from trimtab.upstream.models import Models
from trimtab.upstream.outbound import unused_proxy
from trimtab.upstream.probe_cache import Declined
from trimtab.upstream.profile import ModelReport
from trimtab.upstream.servers.base import ModelServer

KEY_VARIABLE = "TRIMTAB_UPSTREAM_KEY"
MOST_UNPRICED = 10
AGENT_WINDOW = 32_768  # a window that is worth advising: agents' tools and instructions often fill half of it


class Verdict(StrEnum):
    OK = "ok"
    NOTE = "note"
    PROBLEM = "problem"


class Finding(NamedTuple):
    verdict: Verdict
    text: str
    advice: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    add_upstream(parser)
    add_upstream_proxy(parser)
    add_policies(parser)
    add_store(parser)
    parser.add_argument("--load", action="store_true", help="load each model whose window shows only once it is loaded")
    parser.epilog = f"If the --upstream server needs an API key, put it in {KEY_VARIABLE}."


def run(arguments: argparse.Namespace) -> int:
    verdicts = asyncio.run(_report(arguments))
    problems = verdicts[Verdict.PROBLEM]
    print(f"\n{counted(problems, 'problem') if problems else 'No problems'} found.")
    return 1 if problems else 0


async def _report(arguments: argparse.Namespace) -> Counter[Verdict]:
    verdicts: Counter[Verdict] = Counter()
    async for verdict, text, advice in _findings(arguments):
        verdicts[verdict] += 1
        for label, line in [(verdict.value, text), *([("", advice)] if advice else [])]:
            # Model names come from the server, and must not drive the terminal.
            print(f"{label:8} {line if line.isprintable() else ascii(line)[1:-1]}", flush=True)
    return verdicts


async def _findings(arguments: argparse.Namespace) -> AsyncIterator[Finding]:
    served: defaultdict[str, list[Team]] = defaultdict(list)
    try:
        teams = PolicyFolder(arguments.policies).teams
    except PolicyError as error:
        for problem in error.problems:
            yield Finding(Verdict.PROBLEM, f"policies: {problem}", "Mend this: the proxy will not start with it.")
        served[arguments.upstream] = []
    else:
        yield Finding(Verdict.OK, f"policies: {', '.join(teams.names)}")
        for team in filter(None, map(teams.get, teams.names)):
            for url in dict.fromkeys(url or arguments.upstream for url in team.upstreams):
                served[url].append(team)
    for finding in await _check_store(arguments.store):
        yield finding
    key = os.environ.get(KEY_VARIABLE, "").strip()
    for url, its_teams in served.items():
        # The key is for one server, and is shown to no other.
        own = url == arguments.upstream
        label = "upstream" if own else f"upstream of {', '.join(team.name for team in its_teams)}"
        auth = [(b"authorization", b"Bearer " + os.fsencode(key))] if key and own else []
        try:
            upstream = Upstream(url, proxy=arguments.upstream_proxy)
        except ValueError as error:
            yield Finding(Verdict.PROBLEM, f"{label}: {error}")
            continue
        try:
            async for finding in _check_upstream(upstream, label, its_teams, auth, arguments.load):
                yield finding
        except UpstreamError as error:
            advice = "Start the server (for Ollama: `ollama serve`), or correct its URL."
            if upstream.proxy:
                advice = "Check the proxy's URL and login, and that the proxy may reach this server."
            elif unused_proxy(Address.parse(url).origin):
                advice = "Add `--upstream-proxy env`, here and to `trimtab serve`. If that fails too, check the URL."
            yield Finding(Verdict.PROBLEM, f"{label}: {error}", advice)
        except Declined as declined:
            yield _declined(f"{label}: {upstream.address}", declined.status, bool(auth))
        finally:
            await upstream.close()


async def _check_store(url: str | None) -> list[Finding]:
    try:
        store = open_store(url, migrate=False)
        try:
            await store.check()
            faults, unpriced = await store.faults(), await _unpriced_models(LedgerReader(store.ledger))
        finally:
            await store.close()
    except StoreUnavailable as error:
        advice = "Bring it up, or correct --store. Until then requests go through, but without notes and journals."
        return [Finding(Verdict.PROBLEM, f"store: {error}", advice)]
    except StoreError as error:
        return [Finding(Verdict.PROBLEM, f"store: {error}")]
    problems = [Finding(Verdict.PROBLEM, f"store: {store.address}: {what}", remedy) for what, remedy in faults]
    return (problems or [Finding(Verdict.OK, f"store: {store.address}")]) + unpriced


async def _unpriced_models(reader: LedgerReader) -> list[Finding]:
    """Of the hosted models that were used this week."""
    summary = await reader.summary(Viewer(await reader.teams()), parse_time("7d", ""))
    advice = "Upgrade `genai-prices`, or set `prices.input` and `prices.output` for it under `models` in the policy."
    return [
        Finding(Verdict.NOTE, f"{model or 'a model with no name'}: no known price, so no dollars are shown", advice)
        for model, totals in ranked(summary.groups["model"])
        if {bill.unit for bill in totals.bills()} == {"cost"}
    ][:MOST_UNPRICED]


async def _check_upstream(
    upstream: Upstream, label: str, teams: Sequence[Team], auth: Headers, load: bool
) -> AsyncIterator[Finding]:
    server = await Models(upstream).recognised(auth)
    if server is None:
        # Recognition keeps its failures to itself, so one plain call finds the reason.
        status, listing = await call(upstream, "/v1/models", auth)
        if status != 200 or not listing:
            raise Declined(status)
        yield Finding(Verdict.OK, f"{label}: {upstream.described} answers")
        if unguarded := [team.name for team in teams if team.policy.guard.window == "auto"]:
            text = f"it does not state its models' windows, so these teams have no default one: {', '.join(unguarded)}"
            yield Finding(Verdict.NOTE, text, "To guard their requests, set `guard: {window: N}` in the policy.")
        return
    yield Finding(Verdict.OK, f"{label}: {server.name} at {upstream.described}")
    reports = await server.survey(auth, load)
    if not reports:
        advice = "Fetch one with `ollama pull MODEL`." if server.name == "Ollama" else ""
        yield Finding(Verdict.PROBLEM, "it has no chat model", advice)
    for report in reports:
        yield _judge_window(server, report)
        for finding in _judge_policies(report, teams):
            yield finding
    if reports:
        yield _agents_needs()


def _agents_needs() -> Finding:
    windows = "; ".join(f"{agent} {least:,}" for agent, (least, _) in WINDOW_NEEDS.items())
    prompts = [first_prompt for _, first_prompt in WINDOW_NEEDS.values()]
    uncut = f"Uncut, their first prompts have {min(prompts):,} to {max(prompts):,} tokens, so aim for {AGENT_WINDOW:,}."
    return Finding(
        Verdict.NOTE, f"agents need a window of at least: {windows}", f"That is with their tools pruned. {uncut}"
    )


def _declined(subject: str, status: int, sent_key: bool) -> Finding:
    if status in (401, 403):
        if sent_key:
            return Finding(Verdict.PROBLEM, f"{subject} refuses the key ({status})", f"Correct {KEY_VARIABLE}.")
        advice = f"Clients' own keys are passed on. To check its models, give it as --upstream and set {KEY_VARIABLE}."
        return Finding(Verdict.NOTE, f"{subject} answers, and wants an API key", advice)
    if status == 429 or status >= 500:
        return Finding(Verdict.PROBLEM, f"{subject} answers {status}", "Wait if it is starting; else read its log.")
    advice = "Check that this is a model server's base URL, with its scheme and path."
    return Finding(Verdict.PROBLEM, f"{subject} gives no list of models (status {status})", advice)


def _judge_window(server: ModelServer, report: ModelReport) -> Finding:
    name, window, maximum, source, is_advice = report
    if source == "unloadable":
        return Finding(Verdict.PROBLEM, f"{name}: does not load", "Read the server's log: memory may be short.")
    if source == "unloaded":
        return Finding(Verdict.NOTE, f"{name}: not loaded, so its window is not known yet", "Load it, and ask again.")
    if window is None:
        return Finding(Verdict.NOTE, f"{name}: the server does not state its window", "Set `guard.window` for it.")
    text = f"{name}: window {window:,}" + (f" of a possible {maximum:,}" if maximum else "")
    if is_advice:
        text += " (advised: a prompt that cannot be fitted goes on all the same)"
    better = min(maximum or AGENT_WINDOW, AGENT_WINDOW)
    if source == "assumed" and window != maximum:
        advice = "That is Ollama's smallest default. --load reads the real one, as the proxy does."
        return Finding(Verdict.NOTE, f"{text} (assumed)", advice)
    limit = (maximum or AGENT_WINDOW) if is_advice else window
    if shut_out := [agent for agent, (least, _) in WINDOW_NEEDS.items() if limit < least]:
        text += f"; too small for {', '.join(shut_out)}"
    if window >= better:
        return Finding(Verdict.NOTE if shut_out else Verdict.OK, text)
    return Finding(Verdict.NOTE, text, f"If memory allows, {server.advice(source, better)}.")


def _judge_policies(report: ModelReport, teams: Sequence[Team]) -> Iterator[Finding]:
    if report.window is None or report.is_advice or report.source not in ("modelfile", "server"):
        return
    for team in teams:
        guard = team.policy_for(report.name).guard
        if isinstance(guard.window, int) and guard.window > report.window and guard.on_overflow != "grow":
            text = (
                f"{report.name}: team {team.name} sets a window of {guard.window:,}, above the real {report.window:,}"
            )
            yield Finding(Verdict.PROBLEM, text, "Set `guard.window` to auto, or raise the server's window.")

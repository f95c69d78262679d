"""Made-up runs of an on-call agent. `python -m tests.support.example_trace` writes the example that trimtab ships."""

import json
import random

from trimtab.cli.trace_options import EXAMPLE

SYSTEM = (
    "You are the on-call engineer for an online bookshop. Find the cause of each alert from the cluster, the logs and "
    "the code before you change anything. Make the smallest fix that you can, and run the tests. Never deploy. "
    "End with the cause, the fix and anything that a person should check."
)
TOOLS = {
    "list_pods": ("List a service's pods, with their state and restarts.", ["service"]),
    "read_logs": ("Read the latest log lines of one pod.", ["pod"]),
    "query_metric": ("Read one metric of a service over the last half hour.", ["service", "metric"]),
    "list_deploys": ("List a service's latest deploys.", ["service"]),
    "search_code": ("Search the repository for a string.", ["text"]),
    "read_file": ("Read a file of the repository.", ["path"]),
    "edit_file": ("Replace one exact piece of text in a file.", ["path", "old", "new"]),
    "run_tests": ("Run the tests in a folder.", ["path"]),
}
# The service, its alert, the error in its logs, and a setting with its wrong and its right value.
INCIDENTS = (
    ("checkout", "One order in ten fails with a 502.", "PoolTimeout: no free connection", "POOL_SIZE", 2, 20),
    ("catalogue", "Book pages take four seconds to load.", "CacheMiss: entry has expired", "CACHE_SECONDS", 3, 300),
    ("shipping", "Labels are printed twice for some parcels.", "LeaseLost: job was retaken", "LEASE_SECONDS", 5, 120),
)
MODULES = ("order", "basket", "invoice", "address", "stock", "refund", "parcel", "voucher")
FUNCTIONS = (
    '''def load_{noun}(session, {noun}_id):
    """The {noun}, or None if it was archived."""
    row = session.fetch_one("SELECT * FROM {noun}s WHERE id = ?", {noun}_id)
    if row is None or row["archived_at"]:
        return None
    return {Noun}.from_row(row)
''',
    """def save_{noun}(session, {noun}):
    with session.transaction():
        current = session.fetch_one("SELECT version FROM {noun}s WHERE id = ?", {noun}.id)
        if current and current["version"] != {noun}.version:
            raise Conflict(f"{noun} {{{noun}.id}} was changed by someone else")
        session.upsert("{noun}s", {noun}.as_row() | {{"version": {noun}.version + 1}})
    events.publish("{noun}.saved", id={noun}.id)
""",
    """def recent_{noun}s(session, customer_id, page=0):
    rows = session.fetch_all(
        "SELECT * FROM {noun}s WHERE customer_id = ? ORDER BY created_at DESC LIMIT ? OFFSET ?",
        customer_id,
        settings.PAGE_SIZE,
        page * settings.PAGE_SIZE,
    )
    return [{Noun}.from_row(row) for row in rows]
""",
    """def retry_{noun}(job, attempt):
    if attempt >= settings.MAX_ATTEMPTS:
        log.error("giving up on {noun} %s", job.key)
        return queue.bury(job)
    delay = min(2**attempt, settings.LONGEST_DELAY)
    log.warning("{noun} %s failed, next attempt in %s s", job.key, delay)
    return queue.schedule(job, delay)
""",
    """def check_{noun}({noun}):
    problems = [f"{{name}} is missing" for name in {Noun}.REQUIRED if getattr({noun}, name) is None]
    if {noun}.created_at > clock.now():
        problems.append("created_at is in the future")
    if problems:
        raise Invalid("{noun}", problems)
""",
)


def tools():
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": description,
                "parameters": {
                    "type": "object",
                    "properties": {key: {"type": "string"} for key in keys},
                    "required": keys,
                },
            },
        }
        for name, (description, keys) in TOOLS.items()
    ]


def example_runs():
    return [_run(random.Random(number), *incident) for number, incident in enumerate(INCIDENTS)]


def _run(dice, service, alert, error, setting, wrong, right):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Alert from {service}: {alert}"}]
    for number, (said, name, values, result) in enumerate(_steps(dice, service, error, setting, wrong, right)):
        arguments = json.dumps(dict(zip(TOOLS[name][1], values, strict=True)))
        call = {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    answer = f"The last deploy set {setting} to {wrong}. It is {right} again and the tests pass. It is not deployed."
    messages.append({"role": "assistant", "content": answer})
    return {"id": f"{service}-alert", "model": "example", "tools": tools(), "messages": messages}


def _steps(dice, service, error, setting, wrong, right):
    pods = [f"{service}-{dice.getrandbits(24):06x}" for _ in range(6)]
    modules = dice.sample(MODULES, dice.randint(6, 8))
    settings = f"{service}/settings.py"
    yield "First, the state of the pods.", "list_pods", [service], _pods(dice, pods)
    for metric in ("error_rate", "latency_p99"):
        yield f"When did {metric} change?", "query_metric", [service, metric], _series(dice, metric)
    for pod in pods[:3]:
        yield f"I will read the logs of {pod}.", "read_logs", [pod], _logs(dice, modules, error)
    yield "Each pod shows the same error. Was there a deploy?", "list_deploys", [service], _deploys(dice, service)
    for noun in modules:
        path = f"{service}/{noun}s.py"
        yield f"The logs name the {noun} routes.", "read_file", [path], _source(dice, noun)
        found = "\n".join(f"{service}/views.py:{dice.randint(9, 400)}: {verb}_{noun}(" for verb in ("load", "save"))
        yield "Nothing is wrong there. Who calls it?", "search_code", [f"_{noun}("], found
    text = f"PAGE_SIZE = 50\nMAX_ATTEMPTS = 6\nLONGEST_DELAY = 60\n{setting} = {wrong}\n"
    yield "The code is sound, so the settings are next.", "read_file", [settings], text
    edit = [settings, f"{setting} = {wrong}", f"{setting} = {right}"]
    yield f"{setting} is far too low.", "edit_file", edit, f"Edited {settings}: 1 replacement."
    for noun in modules[:5]:
        yield f"Now the {noun} tests.", "run_tests", [f"tests/{service}/{noun}s"], _tests(dice, noun)


def _pods(dice, pods):
    rows = [
        {"name": pod, "state": "Running", "restarts": dice.randint(0, 3), "memory_mb": dice.randint(300, 700)}
        for pod in pods
    ]
    return json.dumps({"pods": rows}, indent=2)


def _series(dice, metric):
    points = [
        {"time": f"09:{minute:02}", "value": round(dice.uniform(1, 2) * (9 if minute > 12 else 1), 2)}
        for minute in range(0, 30, 2)
    ]
    return json.dumps({"metric": metric, "points": points}, indent=2)


def _logs(dice, modules, error):
    lines = []
    for second in range(45):
        request = f"09:29:{second:02} {dice.choice(['GET', 'POST'])} /{dice.choice(modules)}s/{dice.randint(100, 999)}"
        lines.append(f"{request} ERROR {error}" if second % 15 == 7 else f"{request} 200 in {dice.randint(8, 90)} ms")
    return "\n".join(lines)


def _deploys(dice, service):
    changes = ("Tidy the settings", "Add gift wrapping", "Update the database driver", "Log slow queries")
    rows = [
        {"service": service, "commit": f"{dice.getrandbits(28):07x}", "hours_ago": 7 * age, "change": change}
        for age, change in enumerate(changes)
    ]
    return json.dumps(rows, indent=2)


def _source(dice, noun):
    functions = [text.format(noun=noun, Noun=noun.title()) for text in dice.sample(FUNCTIONS, dice.randint(4, 5))]
    return "\n\n".join(
        [f"from shop import clock, events, log, queue\nfrom shop.models import {noun.title()}\n", *functions]
    )


def _tests(dice, noun):
    names = [f"test_{verb}_{noun}" for verb in ("load", "save", "check", "retry", "list", "archive")]
    lines = [f"{name} \x1b[32mPASSED\x1b[0m" for name in names]
    return "\n".join([*lines, f"{len(names)} passed in {dice.uniform(1, 4):.2f}s"])


if __name__ == "__main__":
    EXAMPLE.write_text("".join(json.dumps(run) + "\n" for run in example_runs()))

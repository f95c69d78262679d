import enum
import itertools
import json
import re
import runpy
import types
import typing

import pytest

from tests.support.deployment import DASHBOARD, DEPLOY, dashboard_queries, library
from trimtab.telemetry.metrics import Metrics


def has_type(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(has_type(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(has_type(item, arguments[0]) for item in value)
    if isinstance(hint, enum.EnumMeta):
        return value in [member.value for member in hint]
    if isinstance(value, dict) and hasattr(hint, "from_json"):  # the SDK leaves some nested objects unparsed
        return not type_faults(hint.from_json(value))
    return isinstance(value, (int, float) if hint is float else origin or hint)


def type_faults(node):
    if isinstance(node, list):
        return [fault for item in node for fault in type_faults(item)]
    if not hasattr(node, "to_json"):
        return []
    fields = [(name, getattr(node, name), hint) for name, hint in typing.get_type_hints(type(node)).items()]
    own = [f"{type(node).__name__}.{name}" for name, value, hint in fields if not has_type(value, hint)]
    return own + [fault for _, value, _ in fields for fault in type_faults(value)]


def unknown_keys(written, understood):
    if isinstance(written, list):
        return [key for pair in zip(written, understood, strict=True) for key in unknown_keys(*pair)]
    if not isinstance(written, dict):
        return []
    lost = [key for key, value in written.items() if value is not None and key not in understood]
    return lost + [key for name in written.keys() & understood for key in unknown_keys(written[name], understood[name])]


def schema_faults(document):
    """The SDK's models are generated from Grafana's schema. They load anything, so keys and types are checked here."""
    library("grafana_foundation_sdk.cog.plugins").register_default_plugins()
    model = library("grafana_foundation_sdk.models.dashboard").Dashboard.from_json(document)
    understood = json.loads(library("grafana_foundation_sdk.cog.encoder").JSONEncoder().encode(model))
    return unknown_keys(document, understood) + type_faults(model)


@pytest.mark.slow
def test_the_dashboard_follows_grafanas_schema():
    assert schema_faults(json.loads(DASHBOARD.read_text())) == []


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ('"legendFormat"', '"legend_format"', "legend_format"),
        ('"colorMode": "value"', '"colorMode": "loud"', "Options.color_mode"),
        ('"h": 4', '"h": "4"', "GridPos.h"),
    ],
)
@pytest.mark.slow
def test_the_schema_check_finds_mistakes(right, wrong, fault):
    assert fault in schema_faults(json.loads(DASHBOARD.read_text().replace(right, wrong)))


def test_the_committed_dashboard_is_what_its_script_builds():
    build = runpy.run_path(str(DEPLOY / "grafana" / "build_dashboard.py"))["dashboard"]
    assert json.loads(DASHBOARD.read_text()) == build(), "run: python deploy/grafana/build_dashboard.py"


def test_panels_fill_the_grid_without_overlap():
    boxes = [panel["gridPos"] for panel in json.loads(DASHBOARD.read_text())["panels"]]
    cells = [
        c for b in boxes for c in itertools.product(range(b["x"], b["x"] + b["w"]), range(b["y"], b["y"] + b["h"]))
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))


def test_queries_and_alerts_name_only_metrics_that_exist():
    declared = set(re.findall(r"^# TYPE (\w+)", Metrics(None).render()[0].decode(), re.MULTILINE))
    text = "\n".join([*(query for _, query in dashboard_queries()), (DEPLOY / "prometheus/alerts.yml").read_text()])
    used = {name.removesuffix("_bucket") for name in re.findall(r"trimtab_\w+", text)}
    assert used and used <= declared

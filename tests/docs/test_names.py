"""The manual has every public name, and names nothing that is not there."""

import re
import shlex
from pathlib import Path
from typing import get_args

from tests.docs import reference
from trimtab.conversation.layers import LAYERS
from trimtab.ledger.why import NOT_CUT
from trimtab.policy.keys import KEYS, SECTIONS
from trimtab.policy.source import read_source
from trimtab.rewrite.context_tools.definitions import _TOOLS
from trimtab.server.app import App
from trimtab.server.config import Config
from trimtab.server.protocol import OFFER_HEADER
from trimtab.telemetry.record import CAUSES, Outcome

ROOT = Path(__file__).parents[2]
MANUAL = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
SOURCE = "\n".join(file.read_text("utf-8") for file in ROOT.glob("proxy/**/*.py"))
PARSERS = {name: parser for name, _, parser in reference.parsers()}


def missing(names):
    names = sorted(names)
    assert names
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", MANUAL, re.I)]


def test_the_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run: python -m tests.docs.reference"


def test_every_argument_is_explained():
    arguments = [(name, *each) for name, parser in PARSERS.items() for each in reference.arguments_of(parser)]
    assert [(name, spelling) for name, spelling, meaning in arguments if not meaning] == []


def test_every_variable_is_there():
    compose = re.findall(r"\$\{(\w+)", (ROOT / "deploy/compose.yaml").read_text("utf-8"))
    assert missing({*re.findall(r"\bTRIMTAB_[A-Z_]+", SOURCE), *compose}) == []


def test_every_alert_and_outcome_is_there():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text("utf-8"))
    assert missing(f"`{name}`" for name in (*alerts, *get_args(Outcome))) == []


def test_every_header_is_there():
    assert missing(set(re.findall(r"x-trimtab-[a-z-]+", SOURCE.lower())) - {OFFER_HEADER.decode()}) == []


def test_every_route_of_our_own_is_there(tmp_path):
    routes = App(Config(upstream="http://127.0.0.1:1", store=f"sqlite://{tmp_path}/store"))._own_routes.routes
    assert missing(route.path for route in routes if route.path != "/trimtab") == []
    assert "/trimtab/" in MANUAL


def test_every_tool_layer_and_cause_is_there():
    assert missing(f"`{name}`" for name in (*(f"context_{job}" for job in _TOOLS), *LAYERS, *CAUSES, *NOT_CUT)) == []


def test_the_keys_and_metrics_that_it_names_exist():
    keys = re.findall(rf"`({'|'.join(path[0] for path in SECTIONS)})\.(\w+)[`:]", MANUAL)
    assert keys and [key for key in keys if key not in KEYS] == []
    families = set(re.findall(r"\btrimtab_\w+", MANUAL))
    assert families and families <= set(re.findall(r"\btrimtab_\w+", reference.page()))


def test_the_settings_that_it_shows_load():
    settings = re.findall(r"`((\w+)(?:\.\w+)?: [^`]+)`", MANUAL)
    shown = [re.sub(r"^(\w+)\.(.*)", r"\1: {\2}", text) for text, top in settings if (top,) in KEYS]
    assert shown
    for text in shown:
        read_source("manual", text.encode())


def test_the_commands_that_it_shows_parse():
    shell = "\n".join(re.findall(r"^```sh\n(.*?)^```", MANUAL, re.M | re.S))
    lines = re.findall(r"^(?:\w+=\S+ )?trimtab (.*)", shell, re.M)
    assert lines
    for line in lines:
        name, *words = shlex.split(line.removesuffix("&"), comments=True)
        PARSERS[name].parse_args(words)

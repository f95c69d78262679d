"""The files under deploy/, the tools that check them, and a reader for /metrics."""

import importlib
import json
import os
import shutil
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.lab import missing

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARD = DEPLOY / "grafana" / "dashboards" / "trimtab.json"


def program(name):
    lab = os.environ.get("TRIMTAB_LAB")
    in_lab = sorted(Path(lab).glob(f"*/bin/{name}")) if lab else []
    found = str(in_lab[0]) if in_lab else shutil.which(name)
    return found or missing(f"{name} is not on PATH or under $TRIMTAB_LAB/*/bin")


def library(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(f"{name} is not installed: pip install -c constraints.txt -e '.[deploy]'")


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [(panel["title"], target["expr"]) for panel in panels for target in panel.get("targets", [])]


class Scrape:
    def __init__(self, body):
        self.families = list(text_string_to_metric_families(body.decode()))
        self.samples = [sample for family in self.families for sample in family.samples]

    def total(self, name, **labels):
        return sum(sample.value for sample in self._select(name, labels))

    def by(self, label, name, **labels):
        """The totals that are not zero."""
        values = {sample.labels[label] for sample in self._select(name, labels) if sample.value}
        return {value: self.total(name, **labels, **{label: value}) for value in values}

    def label_values(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}

    def _select(self, name, labels):
        return [s for s in self.samples if s.name == f"trimtab_{name}" and labels.items() <= s.labels.items()]

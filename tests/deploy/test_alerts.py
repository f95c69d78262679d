import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.deployment import DEPLOY, program

CASES = Path(__file__).with_name("alerts_test.yml")


@pytest.mark.parametrize(
    "words",
    [("check", "config", DEPLOY / "prometheus/prometheus.yml"), ("test", "rules", CASES)],
    ids=["check", "test"],
)
@pytest.mark.slow
def test_promtool_passes(words):
    result = subprocess.run([program("promtool"), *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_that_fires_it():
    [group] = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == {rule["alert"] for rule in group["rules"]}

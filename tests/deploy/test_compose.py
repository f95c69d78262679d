import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.deployment import DEPLOY, program
from trimtab.cli.main import main


@pytest.fixture(scope="module")
def services():
    words = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    result = subprocess.run(words, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.slow
def test_ports_are_published_on_loopback_only_and_the_store_has_none(services):
    published = {name: [port["host_ip"] for port in service.get("ports", [])] for name, service in services.items()}
    assert published == {"trimtab": ["127.0.0.1"], "prometheus": ["127.0.0.1"], "grafana": ["127.0.0.1"], "redis": []}


@pytest.mark.slow
def test_what_is_mounted_or_built_exists(services):
    build = services["trimtab"]["build"]
    mounts = [v["source"] for service in services.values() for v in service["volumes"] if v["type"] == "bind"]
    assert [path for path in [*mounts, Path(build["context"], build["dockerfile"])] if not Path(path).exists()] == []


@pytest.mark.slow
def test_redis_keeps_notes(services):
    command = " ".join(services["redis"]["command"])
    assert "--appendonly yes" in command and "--maxmemory-policy noeviction" in command
    assert [(volume["type"], volume["target"]) for volume in services["redis"]["volumes"]] == [("volume", "/data")]


@pytest.mark.slow
def test_docker_waits_longer_than_the_drain(services):
    minutes, _, seconds = services["trimtab"]["stop_grace_period"].removesuffix("s").rpartition("m")
    assert int(minutes or 0) * 60 + int(seconds) > int(services["trimtab"]["environment"]["TRIMTAB_DRAIN_SECONDS"])


def test_the_policies_load():
    assert main(["check", str(DEPLOY / "policies")]) == 0

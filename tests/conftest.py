import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import aws
from tests.support.proxy import Proxies
from tests.support.stores import shared_redis

__all__ = ["shared_redis"]  # Here, so that every folder of tests shares the same servers.

SLOW_IS_FINE = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
# Shrinking a failure can take many minutes, so only `make fuzz` does it.
settings.register_profile(
    "quick", max_examples=60, derandomize=True, phases=[Phase.explicit, Phase.generate], **SLOW_IS_FINE
)
settings.register_profile("long", max_examples=3000, **SLOW_IS_FINE)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
async def start(tmp_path):
    async with Proxies(tmp_path) as proxies:
        yield proxies


@pytest.fixture
def aws_env(monkeypatch, tmp_path):
    """Dummy credentials, and no way to any others."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(tmp_path / "aws"))
    for name, value in (aws.ENV | files).items():
        monkeypatch.setenv(name, value)

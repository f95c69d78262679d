"""A change to these bytes costs every live conversation a cache break, so it must be meant."""

import json

import pytest

from tests.support import golden
from tests.support.wire import CHAT_DIALECTS


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
@pytest.mark.parametrize("name", golden.RUNS)
async def test_the_upstream_gets_the_same_bytes(start, name, dialect):
    expected = json.loads(golden.FILE.read_text())[f"{name}, {dialect}"]
    assert (await golden.digests(start, name, dialect)).split() == expected.split()

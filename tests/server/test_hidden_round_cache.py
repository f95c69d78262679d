import re

import pytest

from tests.support.histories import TASK
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_client import Agent, reads
from tests.support.providers_gateway import Gateway


@pytest.mark.parametrize(("make", "dialect"), [(Anthropic, "messages"), (Gateway, "openai")])
async def test_recalled_text_is_written_to_the_cache_in_its_own_round(start, make, dialect):
    provider = await start.enter_async_context(make().running())
    proxy = await start(upstream=provider)
    agent = Agent(proxy.client, dialect, "claude-opus-5-5", ttl="1h", lines=300)

    def recall(prompt):
        return {"calls": [("context_recall", {"ref": re.findall(r"ref=([\w-]*\d[\w-]*)", prompt.text)[-1]})]}

    provider.script.extend([*reads(16), recall, *reads(1, first=16)])
    await agent.ask(TASK)
    await agent.ask("Go on.")
    asked, recalled, following = (prompt.usage for prompt in provider.prompts[-3:])
    assert provider.refused == provider.unoffered == []
    assert recalled.read == asked.read + asked.written["1h"]
    assert following.read == recalled.prompt > asked.prompt + 1000

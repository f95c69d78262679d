"""The real SDK of each endpoint for Claude, behind one call that takes and gives the Messages form."""

import asyncio
from functools import cache
from typing import NamedTuple

import anthropic
import boto3
from botocore.config import Config

from tests.support import aws, converse
from tests.support.providers import without
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_clouds import Bedrock, Foundry, Vertex

# The client's own credentials are none that the upstream knows.
CLIENTS = {"aws_access_key": "AKIDCLIENT", "aws_secret_key": "other", "aws_session_token": "theirs", "max_retries": 0}
STAND_INS = {
    "messages": Anthropic,
    "invoke": Bedrock,
    "converse": Bedrock,
    "vertex": Vertex,
    "foundry": Foundry,
}
_PREFIXES = {"invoke": "eu.anthropic.", "converse": "eu.anthropic."}


class Answer(NamedTuple):
    content: list
    stop_reason: str
    output_tokens: int

    @property
    def text(self):
        return "".join(block.get("text", "") for block in self.content)


@cache
def _session():
    return boto3.Session("AKIDCLIENT", "other", region_name=aws.REGION)


def boto(url):
    return _session().client("bedrock-runtime", endpoint_url=url, config=Config(retries={"total_max_attempts": 1}))


class CloudClient:
    def __init__(self, endpoint, url, model="claude-opus-4-8", stream=False):
        self.endpoint, self.stream = endpoint, stream
        self.model = model if model.startswith("arn:") else _PREFIXES.get(endpoint, "") + model
        plain = {"api_key": "dummy", "max_retries": 0}
        self.sdk = {
            "messages": lambda: anthropic.AsyncAnthropic(base_url=url, **plain),
            "invoke": lambda: anthropic.AsyncAnthropicBedrock(base_url=url, **CLIENTS),
            "converse": lambda: boto(url),
            "vertex": lambda: anthropic.AsyncAnthropicVertex(
                base_url=f"{url}/v1", region="eu", project_id="p", access_token=Vertex.token, max_retries=0
            ),
            "foundry": lambda: anthropic.AsyncAnthropicFoundry(base_url=f"{url}/anthropic", **plain),
        }[endpoint]()

    async def send(self, body):
        body = {"max_tokens": 1000} | without(body, "model", "stream")
        if self.endpoint == "converse":
            return await asyncio.to_thread(self.converse, converse.request_of(body))
        if self.stream:
            async with self.sdk.messages.stream(model=self.model, **body) as events:
                message = await events.get_final_message()
        else:
            message = await self.sdk.messages.create(model=self.model, **body)
        content = [block.model_dump(exclude_none=True) for block in message.content]
        return Answer(content, message.stop_reason, message.usage.output_tokens)

    def converse(self, request):
        if not self.stream:
            reply = self.sdk.converse(modelId=self.model, **request)
            content = converse.blocks_of(reply["output"]["message"]["content"])
            return Answer(content, reply["stopReason"], reply["usage"]["outputTokens"])
        first, *events, stop, last = self.sdk.converse_stream(modelId=self.model, **request)["stream"]
        assert "messageStart" in first and all(next(iter(event)).startswith("contentBlock") for event in events)
        content = converse.blocks_of(converse.content_in(events))
        return Answer(content, stop["messageStop"]["stopReason"], last["metadata"]["usage"]["outputTokens"])

    async def close(self):
        if closing := self.sdk.close():
            await closing

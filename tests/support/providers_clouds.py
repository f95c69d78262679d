"""Stand-ins for Claude on the clouds. Each checks its own rules, and then keeps Anthropic's on the same prompt."""

import asyncio
import base64
import json
import re
from urllib.parse import unquote

from aiohttp import web

from tests.support import aws, converse, wire
from tests.support.providers import Prompt, Refusal, require, without
from tests.support.providers_anthropic import INLINE_TOOLS, TOOL_CHANGES, Anthropic

EVENT_STREAM = "application/vnd.amazon.eventstream"
PROFILE_ARN = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1b2c3d4e5f6"


class Cloud(Anthropic):
    """A prompt's `json` is its Messages form, and its `sent` is the body as it came.

    `turned_away` has the path of each request of any kind whose credentials were refused. `damage` may alter the
    list of a stream's events.
    """

    route = re.compile(r"/v1/messages")
    stream_type = "text/event-stream"

    def __init__(self, limit=1_000_000):
        super().__init__(limit)
        self.turned_away, self.damage = [], lambda events: events

    def check_caller(self, request, body):
        raise NotImplementedError

    def as_messages(self, found, body, headers):
        """`found` is the match of the path. May add to `headers`."""
        return body

    def in_own_form(self, found, whole, stream):
        """The reply's body, or the list of its events."""
        return wire.events_of("messages", whole) if stream else whole

    def refuse(self, refusal):
        return web.json_response(self.error(refusal), status=refusal.status)

    async def _handle(self, request):
        sent, headers = await request.read(), request.headers.copy()
        prompt = Prompt(request.method, request.raw_path, headers, sent)
        try:
            self.check_caller(request, sent)
        except Refusal as refusal:
            self.turned_away.append(request.path)
            return self.refuse(refusal)
        if request.method != "POST" or not (found := self.route.fullmatch(request.raw_path.partition("?")[0])):
            self.others.append(prompt)
            return self.refuse(Refusal("Unknown operation", 404))
        try:
            prompt = prompt._replace(body=json.dumps(self.as_messages(found, prompt.json, headers)).encode())
            body, model = self._admit(prompt)
        except Refusal as refusal:
            prompt.refusal = str(refusal)
            return self.refuse(refusal)
        finally:
            prompt.sent = sent
            self.prompts.append(prompt)
        # Claude Code asks for one token to learn whether it may use a model.
        answer = self.script.popleft() if self.script and body["max_tokens"] > 1 else self.otherwise
        if asyncio.iscoroutinefunction(answer):
            return await answer(request)
        _, whole = self._answer(prompt, model, **(answer(prompt) if callable(answer) else answer))
        reply = self.in_own_form(found, whole, body.get("stream"))
        if not body.get("stream"):
            return web.json_response(reply)
        response = web.StreamResponse(headers={"content-type": self.stream_type})
        await response.prepare(request)
        for event in self.damage(reply):
            await response.write(event)
        return response


class Foundry(Cloud):
    route = re.compile(r"/anthropic/v1/messages")

    def check_caller(self, request, body):
        keys = [request.headers.get(name) for name in ("x-api-key", "api-key", "authorization")]
        require(any(keys), "Access denied due to missing subscription key.", status=401)


class Mantle(Cloud):
    route, service = re.compile(r"/anthropic/v1/messages"), "bedrock-mantle"

    def check_caller(self, request, body):
        aws.check_caller(request, body, self.service)

    def as_messages(self, found, body, headers):
        require(body["model"].startswith("anthropic."), f"model: {body['model']}", status=404)
        return body | {"model": body["model"].removeprefix("anthropic.")}


class AnthropicOnAws(Cloud):
    def check_caller(self, request, body):
        aws.check_caller(request, body, "aws-external-anthropic")

    def as_messages(self, found, body, headers):
        require("anthropic-workspace-id" in headers, "anthropic-workspace-id: header is required")
        return body


class Vertex(Cloud):
    """`token` is the one that is valid now. With None, any caller passes."""

    route = re.compile(
        r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(?P<model>[^/:]+):(?:rawPredict|streamRawPredict)"
    )
    token = "token-1"

    def check_caller(self, request, body):
        valid = not self.token or request.headers.get("authorization") == f"Bearer {self.token}"
        require(valid, "Request had invalid authentication credentials.", status=401)

    def as_messages(self, found, body, headers):
        require("model" not in body, "model: Extra inputs are not permitted")
        require(
            body.get("anthropic_version") in ("vertex-2023-10-16", "2026-10-21"), "anthropic_version: Field required"
        )
        if betas := headers.get("anthropic-beta"):
            require(INLINE_TOOLS not in betas, f"Unexpected value(s) `{INLINE_TOOLS}` for the `anthropic-beta` header")
            headers["anthropic-beta"] = betas  # it reads only the first such header
        return without(body, "anthropic_version") | {"model": unquote(found["model"]).partition("@")[0]}

    def error(self, refusal):
        if refusal.status == 400:
            return super().error(refusal)
        status = "UNAUTHENTICATED" if refusal.status == 401 else "NOT_FOUND"
        return {"error": {"code": refusal.status, "message": str(refusal), "status": status}}


class Bedrock(Cloud):
    """Invoke and Converse. `PROFILE_ARN` stands for the model `behind_arn`."""

    route = re.compile(r"/model/(?P<model>[^/]+)/(?P<api>invoke|converse)(?P<stream>-with-response-stream|-stream)?")
    stream_type, behind_arn = EVENT_STREAM, "claude-opus-4-8"

    def check_caller(self, request, body):
        aws.check_caller(request, body, "bedrock")

    def as_messages(self, found, body, headers):
        name = unquote(found["model"])
        model = self.behind_arn if name == PROFILE_ARN else re.sub(r".*anthropic\.|(-\d{8})?-v\d(:\d)?$", "", name)
        if found["api"] == "converse":
            body = converse.as_messages(body)
        else:
            known = body.get("anthropic_version") in ("bedrock-2023-05-31", "2026-10-21")
            require(known, "Malformed input request: required key [anthropic_version] not found")
            for key in ("model", "stream", *["cache_control"] * model.endswith("-4-5")):
                require(key not in body, f"{key}: Extra inputs are not permitted")
            require(not {TOOL_CHANGES, INLINE_TOOLS} & set(body.get("anthropic_beta", [])), "invalid beta flag")
        headers["anthropic-beta"] = ",".join(body.get("anthropic_beta", []))  # the header is not read
        return without(body, "anthropic_version", "anthropic_beta") | {"model": model, "stream": bool(found["stream"])}

    def in_own_form(self, found, whole, stream):
        if found["api"] == "converse":
            return converse.frames_of(whole) if stream else converse.reply_of(whole)
        return invoke_frames(whole) if stream else whole

    def refuse(self, refusal):
        kind = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound"}[refusal.status]
        headers = {"x-amzn-errortype": f"{kind}Exception"}
        return web.json_response({"message": str(refusal)}, status=refusal.status, headers=headers)

    def overflow(self, tokens):
        return Refusal("Input is too long for requested model.")


def invoke_frames(whole):
    events, usage = wire.events_in(b"".join(wire.events_of("messages", whole))), whole["usage"]
    counts = {"inputTokenCount": usage["input_tokens"], "outputTokenCount": usage["output_tokens"]}
    events[-1]["amazon-bedrock-invocationMetrics"] = counts | {"invocationLatency": 5, "firstByteLatency": 2}
    # `p` pads each frame, so that its length tells nothing of its text.
    payloads = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return [aws.frame("chunk", {"bytes": payload, "p": "abcdefgh"}) for payload in payloads]

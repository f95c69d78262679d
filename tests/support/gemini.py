"""A stand-in for Gemini's API, Vertex and the login service of Gemini CLI, which refuses what they refuse.

Written apart from `trimtab.dialects`, so that it can check it.
"""

import base64
import json
import re
from itertools import pairwise

from aiohttp import web

from tests.support.proxy import FakeUpstream, Seen

MODEL = "gemini-3.5-flash"
SKIP = "skip_thought_signature_validator"
_ROUTE = re.compile(r"/(v1|v1beta|v1beta1)(/.*publishers/google)?/models/([^/:]+):(\w+)|/v1internal:(\w+)")
_FIELDS = {
    *("contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "labels"),
    *("cachedContent", "continuationToken", "model", "session_id"),
}
_KINDS = {"text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult"}


class Refused(Exception):
    pass


def signature(seed):
    """It has the characters in which the two alphabets of base64 differ."""
    return base64.b64encode(b"\xfb\xff\xfe" + f"signed {seed}".encode()).decode()


def request_in(seen):
    body = seen.json
    return body.get("request") or body.get("generateContentRequest") or body


def parts_in(seen, kind):
    return [part[kind] for content in request_in(seen)["contents"] for part in content["parts"] if kind in part]


def declared_in(seen):
    tools = request_in(seen).get("tools") or []
    return [function["name"] for tool in tools for function in tool.get("functionDeclarations", [])]


def tokens_of(request):
    return len(json.dumps([request.get(key) for key in ("systemInstruction", "tools", "contents")])) // 4


def parts_for(text="", calls=(), thought="", seed=0):
    """A turn of the model. A call is `(name, arguments)` or `(name, arguments, id)`, and the first is signed."""
    parts = [{"text": thought, "thought": True}] * bool(thought)
    parts += [{"text": half} for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]
    for number, (name, arguments, *given) in enumerate(calls):
        part = {"functionCall": {"name": name, "args": arguments, **({"id": given[0]} if given else {})}}
        parts.append(part if number else part | {"thoughtSignature": signature(seed)})
    return parts


def responses_for(parts, usage=(10, 5), stream=True):
    """The response objects of one reply. In a stream each has one part, and the last the reason and all the counts."""
    prompt, output, *cached = usage
    counts = {"promptTokenCount": prompt, "candidatesTokenCount": output - 2, "thoughtsTokenCount": 2}
    counts |= {"totalTokenCount": prompt + output} | ({"cachedContentTokenCount": cached[0]} if cached else {})
    early = {"promptTokenCount": prompt, "totalTokenCount": prompt}
    responses = [
        {"candidates": [{"content": {"role": "model", "parts": group}, "index": 0}], "usageMetadata": early}
        for group in ([[part] for part in parts] if stream else [parts])
    ]
    responses[-1]["candidates"][0]["finishReason"] = "STOP"
    responses[-1]["usageMetadata"] = counts
    return responses


def framed(responses, framing, wrapped=False):
    """`framing` is "sse", "array" or "whole"."""
    responses = [{"response": each, "traceId": "t"} if wrapped else each for each in responses]
    if framing == "sse":
        return b"".join(b"data: %b\r\n\r\n" % json.dumps(each, ensure_ascii=False).encode() for each in responses)
    objects = [json.dumps(each, indent=1, ensure_ascii=False).encode() for each in responses]
    return b"[%b\n]" % b"\n,\r\n".join(objects) if framing == "array" else objects[0]


def check(request, model=MODEL):
    """Raises `Refused`, in the service's words."""
    if unknown := sorted(request.keys() - _FIELDS):
        raise Refused(f'Invalid JSON payload received. Unknown name "{unknown[0]}": Cannot find field.')
    if not (contents := request.get("contents")):
        raise Refused("* GenerateContentRequest.contents: contents is not specified")
    for content in contents:
        if content.get("role", "user") not in ("user", "model") or content.keys() - {"role", "parts"}:
            raise Refused("Please use a valid role: user, model.")
        if not content.get("parts") or any(len(part.keys() & _KINDS) != 1 for part in content["parts"]):
            raise Refused("* GenerateContentRequest.contents.parts: required oneof field 'data' must be set")
    _check_pairs(_as_turns(contents))
    _check_tools(request)
    if not re.search(r"gemini-[12]\b", model):
        _check_signatures(contents)
    elif any("parts" in part.get("functionResponse", {}) for content in contents for part in content["parts"]):
        raise Refused("Multimodal function responses are not supported for this model.")


def _as_turns(contents):
    """The model's neighbouring messages are one turn, as an SDK that streams records them."""
    turns = []
    for content in contents:
        role = content.get("role", "user")
        if role == "model" and turns and turns[-1][0] == "model":
            turns[-1][1].extend(content["parts"])
        else:
            turns.append((role, list(content["parts"])))
    return turns


def _check_pairs(turns):
    def named(parts, kind):
        return [(part[kind].get("id"), part[kind]["name"]) for part in parts if kind in part]

    for (role, before), (_, after) in pairwise([("", []), *turns, ("", [])]):
        if named(after, "functionCall") and role != "user":
            raise Refused("Please ensure that function call turn comes immediately after a user turn.")
        if named(before, "functionCall") != named(after, "functionResponse"):
            raise Refused(
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn."
            )
        if any(not isinstance(p["functionResponse"]["response"], dict) for p in after if "functionResponse" in p):
            raise Refused("Invalid value at 'contents.parts.function_response.response' (google.protobuf.Struct)")


def _check_tools(request):
    tools = request.get("tools") or []
    names = [function["name"] for tool in tools for function in tool.get("functionDeclarations", [])]
    calling = request.get("toolConfig", {}).get("functionCallingConfig")
    if not all(any(value is not None and value != [] for value in tool.values()) for tool in tools):
        raise Refused("* GenerateContentRequest.tools: required one_of 'tool_type' must have one initialized field")
    if len(set(names)) < len(names):
        raise Refused("Duplicate function declaration found")
    if calling and not (names and set(calling.get("allowedFunctionNames", ())) <= set(names)):
        raise Refused("Function calling config is set without function_declarations.")
    if request.get("cachedContent") and request.keys() & {"systemInstruction", "tools", "toolConfig"}:
        raise Refused("CachedContent can not be used with a request setting system_instruction, tools or tool_config.")


def _check_signatures(contents):
    turns = _as_turns(contents)
    kinds = [(role, {kind for part in parts for kind in part}) for role, parts in turns]
    spoken = [at for at, (role, has) in enumerate(kinds) if role == "user" and has & _KINDS >= {"text"}]
    start = max((at for at in spoken if "functionResponse" not in kinds[at][1]), default=0)
    for at, (_, parts) in enumerate(turns):
        calls = [part for part in parts if "functionCall" in part]
        if at > start and calls and not calls[0].get("thoughtSignature"):
            raise Refused("Function call is missing a thought_signature in functionCall parts.")
        for given in (part["thoughtSignature"] for part in parts if "thoughtSignature" in part):
            if given != SKIP and not base64.urlsafe_b64decode(given).startswith(b"\xfb\xff\xfesigned "):
                raise Refused("Corrupted thought signature.")


class FakeGemini(FakeUpstream):
    """`script` holds the next answers: a dict of `parts_for` arguments and perhaps `usage`, or a function from the
    `Seen` request to one. `refusals` holds the words of each 400, and `counted` the requests to `countTokens`.
    """

    def __init__(self, limit=1 << 20):
        super().__init__()
        self.limit, self.refusals, self.counted = limit, [], []

    async def _handle(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        seen = Seen(request.method, request.raw_path, request.headers, await request.read())
        route = _ROUTE.fullmatch(request.path)
        verb = route and (route[4] or route[5])
        if verb not in ("generateContent", "streamGenerateContent", "countTokens"):
            self.others.append(seen)
            return _error(404, "NOT_FOUND", "Not found.")
        if not ({"x-goog-api-key", "authorization"} & {n.lower() for n in request.headers} or "key" in request.query):
            return _error(403, "PERMISSION_DENIED", "Method doesn't allow unregistered callers.")
        try:
            wrapped, asked = bool(route[5]), request_in(seen)
        except ValueError:
            return _error(400, "INVALID_ARGUMENT", "Invalid JSON payload received.")
        (self.counted if verb == "countTokens" else self.prompts).append(seen)
        try:
            if wrapped != ("request" in seen.json) or (wrapped and verb != "countTokens" and "model" not in seen.json):
                raise Refused("Request contains an invalid argument.")
            check(asked, route[3] or seen.json.get("model", MODEL))
            if verb == "countTokens":
                return web.json_response({"totalTokens": tokens_of(asked)})
            if (size := tokens_of(asked)) > self.limit:
                raise Refused(
                    f"The input token count ({size}) exceeds the maximum number of tokens allowed ({self.limit})."
                )
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return _error(400, "INVALID_ARGUMENT", str(refusal))
        answer = self.script.popleft() if self.script else {"text": "ok"}
        answer = dict(answer(seen) if callable(answer) else answer)
        usage, stream = answer.pop("usage", (size, 5)), verb == "streamGenerateContent"
        framing = "whole" if not stream else "sse" if request.query.get("alt") == "sse" else "array"
        body = framed(responses_for(parts_for(**answer, seed=len(self.prompts)), usage, stream), framing, wrapped)
        return web.Response(body=body, content_type="text/event-stream" if framing == "sse" else "application/json")


def _error(code, status, message):
    return web.json_response({"error": {"code": code, "message": message, "status": status}}, status=code)

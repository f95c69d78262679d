"""Bedrock's Converse API in terms of Messages, as Bedrock itself translates it for Claude."""

import json
from functools import cache

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator

from tests.support import aws
from tests.support.providers import require


@cache
def _request_shape():
    return ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2")).shape_for("ConverseRequest")


def as_messages(body):
    """Refuses what AWS's own description of the API does not allow, and what Bedrock is known to refuse."""
    report = ParamValidator().validate(body | {"modelId": "m"}, _request_shape())
    require(not report.has_errors() and "modelId" not in body, f"Malformed input request: {report.generate_report()}")
    roles, config = [message["role"] for message in body["messages"]], body.get("toolConfig")
    require(all(map(str.__ne__, roles, roles[1:])), "A conversation must alternate between user and assistant roles.")
    has_calls = any("toolUse" in block for message in body["messages"] for block in message["content"])
    require(config or not has_calls, "The toolConfig field must be defined when using toolUse and toolResult blocks.")
    result = {
        "max_tokens": body.get("inferenceConfig", {}).get("maxTokens", 4096),
        "messages": [message | {"content": blocks_of(message["content"])} for message in body["messages"]],
    }
    result |= {"system": blocks_of(body["system"])} if "system" in body else {}
    result |= {"tools": blocks_of(config["tools"])} if config else {}
    for kind, value in (config or {}).get("toolChoice", {}).items():
        result["tool_choice"] = {"type": kind, **value}
    return result | body.get("additionalModelRequestFields", {})


def blocks_of(given):
    blocks = []
    for block in given:
        [(kind, value)] = block.items()
        if kind != "cachePoint":
            blocks.append(_block(kind, value))
            continue
        require(blocks and "cache_control" not in blocks[-1], "There is nothing available to cache.")
        blocks[-1]["cache_control"] = {"type": "ephemeral"} | ({"ttl": value["ttl"]} if "ttl" in value else {})
    return blocks


def _block(kind, value):
    match kind:
        case "text" | "json":
            return {"type": "text", "text": value if kind == "text" else json.dumps(value)}
        case "toolSpec":
            described = {key: value[key] for key in ("name", "description") if key in value}
            return described | {"input_schema": value["inputSchema"]["json"]}
        case "toolUse":
            return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
        case "toolResult":
            failed = {"is_error": True} if value.get("status") == "error" else {}
            return {
                "type": "tool_result",
                "tool_use_id": value["toolUseId"],
                "content": blocks_of(value["content"]),
            } | failed
        case "reasoningContent":
            thought = value["reasoningText"]
            return {"type": "thinking", "thinking": thought["text"], "signature": thought.get("signature")}
    return {"type": kind, "source": value}


def reply_of(whole):
    usage, content = whole["usage"], []
    for block in whole["content"]:
        if block["type"] == "thinking":
            content.append(
                {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}
            )
        elif block["type"] == "tool_use":
            content.append({"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}})
        else:
            content.append({"text": block["text"]})
    counts = {
        "inputTokens": usage["input_tokens"],
        "outputTokens": usage["output_tokens"],
        "cacheReadInputTokens": usage.get("cache_read_input_tokens", 0),
        "cacheWriteInputTokens": usage.get("cache_creation_input_tokens", 0),
    }
    written = {ttl: usage.get("cache_creation", {}).get(f"ephemeral_{ttl}_input_tokens") for ttl in ("1h", "5m")}
    details = [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in written.items() if tokens]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": whole["stop_reason"],
        "usage": counts | {"totalTokens": sum(counts.values()), "cacheDetails": details},
        "metrics": {"latencyMs": 5},
    }


def frames_of(whole):
    """Only a call has a `contentBlockStart`. The usage comes after `messageStop`."""
    reply, events = reply_of(whole), [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(reply["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            start = {"toolUseId": call["toolUseId"], "name": call["name"]}
            events.append(("contentBlockStart", at | {"start": {"toolUse": start}}))
            text = json.dumps(call["input"])
            deltas = [{"toolUse": {"input": part}} for part in ("", text[:5], text[5:])]
        elif thought := block.get("reasoningContent"):
            deltas = [{"reasoningContent": {key: value}} for key, value in thought["reasoningText"].items()]
        else:
            deltas = [{"text": part} for part in (block["text"][:2], block["text"][2:]) if part]
        events += [*(("contentBlockDelta", at | {"delta": delta}) for delta in deltas), ("contentBlockStop", at)]
    events.append(("messageStop", {"stopReason": reply["stopReason"]}))
    events.append(("metadata", {key: reply[key] for key in ("usage", "metrics")}))
    return [aws.frame(name, event | {"p": "abcd"}) for name, event in events]


def content_in(events):
    """The blocks that a stream's events, as `boto3` gives them, add up to."""
    blocks = []
    for event in events:
        [(name, value)] = event.items()
        if name not in ("contentBlockStart", "contentBlockDelta"):
            continue
        if (index := value["contentBlockIndex"]) == len(blocks):
            blocks.append(value.get("start", {}))
        assert index == len(blocks) - 1, "the blocks are not numbered in order"
        for kind, delta in value.get("delta", {}).items():
            target = blocks[index] if kind == "text" else blocks[index].setdefault(kind, {})
            target = target.setdefault("reasoningText", {}) if kind == "reasoningContent" else target
            for key, text in ({"text": delta} if kind == "text" else delta).items():
                target[key] = target.get(key, "") + text
    for call in (block["toolUse"] for block in blocks if "toolUse" in block):
        call["input"] = json.loads(call.get("input") or "{}")
    return blocks


def request_of(body):
    """The Converse request that says what this Messages request does."""
    request = {
        "messages": [message | {"content": _own_blocks(message["content"])} for message in body["messages"]],
        "inferenceConfig": {"maxTokens": body["max_tokens"]},
    }
    request |= {"system": _own_blocks(body["system"])} if body.get("system") else {}
    request |= {"toolConfig": {"tools": _own_blocks(body["tools"])}} if body.get("tools") else {}
    return request | ({"additionalModelRequestFields": {"thinking": body["thinking"]}} if "thinking" in body else {})


def _own_blocks(content):
    blocks = []
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block.get("type"):
            case "text":
                blocks.append({"text": block["text"]})
            case "thinking":
                thought = {"text": block["thinking"], "signature": block["signature"]}
                blocks.append({"reasoningContent": {"reasoningText": thought}})
            case "tool_use":
                blocks.append({"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}})
            case "tool_result":
                result = {"toolUseId": block["tool_use_id"], "content": _own_blocks(block["content"])}
                blocks.append({"toolResult": result | ({"status": "error"} if block.get("is_error") else {})})
            case _:
                described = {key: block[key] for key in ("name", "description") if block.get(key)}
                blocks.append({"toolSpec": described | {"inputSchema": {"json": block["input_schema"]}}})
        if control := block.get("cache_control"):
            blocks.append({"cachePoint": control | {"type": "default"}})
    return blocks

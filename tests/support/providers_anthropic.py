"""A stand-in for Anthropic's `/v1/messages`."""

import json
import re

from tests.support.providers import MODELS, Blocks, Provider, Reading, Refusal, digest, require, without

TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"
INLINE_TOOLS = "inline-tools-2026-09-15"
BINDING_CONTROLS = "thinking-binding-controls-2026-08-01"
LOOK_BACK = 20
INVALID = "Invalid `signature` in `thinking` block"
_THINKING = ("thinking", "redacted_thinking")
_NOT_HERE = ("stream_options", "prompt_cache_key", "prompt_cache_options", "max_completion_tokens", "truncate")


class Anthropic(Provider):
    """It thinks on every turn, unless the script says `reasoning=""`.

    `dropped` counts the thinking blocks that it left out at the request's wish, under `drop_block`.
    """

    paths = ("/v1/messages",)
    dropped = 0

    def read(self, body, prompt, model):
        betas = {name.strip() for line in prompt.headers.getall("anthropic-beta", []) for name in line.split(",")}
        require("max_tokens" in body, "max_tokens: Field required")
        for key in _NOT_HERE:
            require(key not in body, f"{key}: Extra inputs are not permitted")
        messages = [message | {"content": _listed(message["content"])} for message in body["messages"]]
        _check_turns(messages, model)
        _check_pairs(messages)
        walk = _Walk(body, betas, model)
        for number, message in enumerate(messages):
            walk.message(number, message)
        self.dropped += len(walk.dropped)
        return walk.finish()

    def reply(self, prompt, model, usage, text, calls, reasoning):
        walk, content = prompt.reading.state, []
        if reasoning:
            content.append({"type": "thinking", "thinking": reasoning, "signature": walk.sign(reasoning)})
        content += _listed(text)
        content += [
            {"type": "tool_use", "id": id_, "name": name, "input": json.loads(a) if isinstance(a, str) else a}
            for name, a, id_ in calls
        ]
        written = sum(usage.written.values())
        counts = {
            "input_tokens": usage.prompt - usage.read - written,
            "cache_read_input_tokens": usage.read,
            "cache_creation_input_tokens": written,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": usage.written.get(ttl, 0) for ttl in ("5m", "1h")},
            "output_tokens": usage.output,
        }
        head = {"id": f"msg_{len(self.answered)}", "type": "message", "role": "assistant", "model": walk.body["model"]}
        stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        changes = [{"type": "thinking_dropped", "path": at, "reason": "prefix_binding_mismatch"} for at in walk.dropped]
        told = {"input_transformations": changes} if changes else {}
        return "messages", head | {"content": content, "usage": counts} | stop | told

    def error(self, refusal):
        kind = "not_found_error" if refusal.status == 404 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def overflow(self, tokens):
        return Refusal(f"prompt is too long: {tokens} tokens > {self.limit} maximum")


def _listed(content):
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def _check_turns(messages, model):
    require(messages and messages[0]["role"] == "user", "messages: the first message must use the `user` role")
    roles = [message["role"] for message in messages]
    for number, (role, message) in enumerate(zip(roles, messages, strict=True)):
        at = f"messages.{number}"
        known = ("user", "assistant") if model == MODELS["claude-sonnet-4-5"] else ("user", "assistant", "system")
        require(role in known, f'{at}: Unexpected role "{role}"')
        require(message["content"] or "output_config" in message, f"{at}: all messages must have non-empty content")
        require("cache_control" not in message, f"{at}.cache_control: Extra inputs are not permitted")
        if role == "system":
            in_place = roles[number - 1] != "assistant" and roles[number + 1 : number + 2] != ["user"]
            require(in_place, f"{at}: a `system` message must follow a user turn, and precede an assistant turn")
    require(roles[-1] != "assistant", "The conversation must end with a user message.")


def _check_pairs(messages):
    turns, used, awaited = [], set(), []
    for message in messages:
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(message["content"])
        else:
            turns.append((message["role"], list(message["content"])))
    for role, blocks in turns:
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(set(results) <= set(awaited), f"unexpected `tool_use_id` found in `tool_result` blocks: {results}")
        require(len(set(results)) == len(results), "each tool_use must have a single result")
        leading = all(block["type"] == "tool_result" for block in blocks[: len(results)])
        complete = leading and len(results) == len(awaited)
        require(complete, f"`tool_use` ids were found without `tool_result` blocks immediately after: {awaited}")
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(role == "assistant" or not awaited, "`tool_use` blocks can only be in `assistant` messages")
        for call_id in awaited:
            require(re.fullmatch(r"[\w-]+", call_id), "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
            require(call_id not in used, "`tool_use` ids must be unique")
            used.add(call_id)


class _Walk:
    """Reads a prompt in the provider's order: tools, system, messages.

    `bound` is a hash of all that a thinking block would be bound to. It leaves thinking out, since the oldest and
    the newest blocks may go; a signature names the block before it instead, so that a gap shows.
    """

    def __init__(self, body, betas, model):
        self.body, self.betas, self.model = body, betas, model
        self.blocks, self.positions, self.breakpoints, self.dropped = Blocks(), [], [], []
        self.bound, self.last_thought, self.last_kind = "", "", None
        thinking = body.get("thinking") or {}
        allowed = "block_binding" not in thinking or BINDING_CONTROLS in betas
        require(allowed, "thinking.block_binding: Extra inputs are not permitted")
        self.drops = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
        self.settings = [body.get("tool_choice") or {"type": "auto"}, without(thinking, "block_binding")]
        self._read_tools(body.get("tools", []))
        for block in _listed(body.get("system")):
            self._block("system", "system", block)

    def _read_tools(self, tools):
        self.declared = {tool["name"]: without(tool, "cache_control", "defer_loading") for tool in tools}
        require(len(self.declared) == len(tools), "tools: Tool names must be unique.")
        self.offered = [tool["name"] for tool in tools if not tool.get("defer_loading")]
        require(self.offered or not tools, "At least one tool must have defer_loading=false.")
        chosen = self.settings[0].get("name")
        require(chosen is None or chosen in self.declared, f"Tool '{chosen}' not found in provided tools")
        for tool in tools:
            require("type" in tool or "input_schema" in tool, "tools.input_schema: Field required")
            if tool.get("defer_loading"):
                require(not tool.get("cache_control"), "A tool with defer_loading cannot have cache_control.")
            else:
                self._add("tool", self.declared[tool["name"]], [tool.get("cache_control")])
        self.bound = digest([self.declared[name] for name in sorted(self.offered)])

    def message(self, number, message):
        for place, block in enumerate(message["content"]):
            at = f"messages.{number}.content.{place}"
            if block["type"] in _THINKING:
                self._thought(at, message["role"], block)
            else:
                self._block(at, message["role"], block, self.settings)

    def _block(self, at, role, block, salt=None):
        inner = _listed(block.get("content")) if block["type"] == "tool_result" else []
        plain = without(block, "cache_control", "content") if inner else without(block, "cache_control")
        plain |= {"content": [without(part, "cache_control") for part in inner]} if inner else {}
        for part in [block, *inner]:
            blank = part["type"] == "text" and not part["text"].strip()
            require(not blank, f"{at}: text content blocks must contain non-whitespace text")
            require("prompt_cache_breakpoint" not in part, f"{at}: Extra inputs are not permitted")
        shown = [self._show(part["tool_name"]) for part in inner if part["type"] == "tool_reference"]
        if block["type"] in ("tool_addition", "tool_removal"):
            shown = self._change_tools(at, role, block)
        self.bound = digest(self.bound, role, plain, shown)
        self._add(role, [plain, shown], [part.get("cache_control") for part in [*inner, block]], block["type"], salt)

    def _change_tools(self, at, role, block):
        tool = block["tool"]
        inline = tool["type"] == "tool_definition"
        enabled = INLINE_TOOLS in self.betas or (TOOL_CHANGES in self.betas and not inline)
        require(enabled, f"{at}: Input tag '{block['type']}' does not match any of the expected tags")
        require(role == "system", f"{at}: `{block['type']}` blocks can only be in `system` messages")
        name = tool["definition"]["name"] if inline else tool["name"]
        self.declared |= {name: tool["definition"]} if inline else {}
        definition = self._show(name)
        if block["type"] == "tool_removal":
            self.offered.remove(name)
        return [] if inline or block["type"] == "tool_removal" else [definition]

    def _show(self, name):
        require(name in self.declared, f"Tool reference '{name}' not found in available tools")
        self.offered += [] if name in self.offered else [name]
        return self.declared[name]

    def _thought(self, at, role, block):
        require(role == "assistant", f"{at}: thinking blocks can only be in `assistant` messages")
        require("cache_control" not in block, f"{at}.thinking.cache_control: Extra inputs are not permitted")
        signature = block.get("signature") or block.get("data") or ""
        bound, before, seal = [*signature.split("-"), "", ""][:3]
        require(seal == digest(bound, before, block.get("thinking")), f"{at}: {INVALID}")
        if self.model.binds and (self.dropped or bound != self.bound or self.last_thought not in ("", before)):
            require(self.drops, f"{at}: {INVALID}. The block is bound to a different conversation.")
            self.dropped.append(at)
        else:
            self.last_thought = seal
            self._add(role, block, [], "thinking", self.settings)

    def sign(self, text):
        return f"{self.bound}-{self.last_thought}-{digest(self.bound, self.last_thought, text)}"

    def _add(self, role, value, controls, kind=None, salt=None):
        at = self.blocks.add(role, value, salt)
        in_run = kind == self.last_kind and kind in ("tool_use", "tool_result")
        self.positions.append((self.positions[-1] if self.positions else 0) + (not in_run))
        self.breakpoints += [(at, control.get("ttl", "5m")) for control in controls if control]
        self.last_kind = kind

    def finish(self):
        marks, positions = self.breakpoints, self.positions
        if control := self.body.get("cache_control"):
            marks.append((len(self.blocks) - 1, control.get("ttl", "5m")))
        require(len(marks) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
        lifetimes = [ttl for _, ttl in marks]
        require(set(lifetimes) <= {"5m", "1h"}, "cache_control.ttl: Input should be '5m' or '1h'")
        ordered = lifetimes == sorted(lifetimes, key=["1h", "5m"].index)
        require(ordered, "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
        lookups = [at for mark, _ in marks for at in range(mark + 1) if positions[mark] - positions[at] < LOOK_BACK]
        return Reading(self.blocks, self.offered, lookups, marks, self)

"""Forms that trimtab knows by sight and does not read. Some look enough like requests to be misread."""

from trimtab.dialects.codec import Json, as_objects, as_text


def foreign_form(entry: Json) -> str:
    """The name of the entry's form, or an empty string."""
    kind, messages = as_text(entry.get("type")), as_objects(entry.get("messages"))
    blocks = [block for message in messages for block in as_objects(message.get("content"))]
    version = as_text(entry.get("schema_version"))
    forms = {
        "the output of `claude -p`, which lacks the prompts (its log is under ~/.claude/projects)": "session_id"
        in entry
        and ("parent_tool_use_id" in entry or (kind, entry.get("subtype")) == ("system", "init")),
        "the output of `codex exec --json` (its log is under ~/.codex/sessions)": kind == "thread.started",
        f"a trajectory in {version[:20]}": version.startswith("ATIF") and not version.startswith("ATIF-v1"),
        "a request to Gemini's own API": any("parts" in each for each in as_objects(entry.get("contents"))),
        "a list of the AI SDK's messages": any(block.get("type") in ("tool-call", "tool-result") for block in blocks)
        or any("parts" in message and "content" not in message and "role" in message for message in messages),
        "a list of LangChain's messages": any("lc" in each or each.get("type") in ("human", "ai") for each in messages),
        "a ShareGPT data set": any("from" in each for each in as_objects(entry.get("conversations"))),
        "a ChatGPT export": "mapping" in entry and "current_node" in entry,
    }
    return next((name for name, found in forms.items() if found), "")

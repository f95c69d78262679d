"""Fields that clients and gateways leave on a call or a result, and that say nothing about who reads it."""

_BY_SENDER = {
    "streams, whose numbering a client keeps": ("index",),
    "the openai SDK's parsing helpers": ("parsed_arguments",),
    "the anthropic SDK's and pi's stream helpers": ("partial_json", "partialJson"),
    "Responses items that come back as they were listed": ("created_by",),
    "LiteLLM and the OpenAI Agents SDK": ("provider_specific_fields", "provider_data"),
    "Gemini's signatures behind a gateway": ("extra_content", "thought_signature", "thoughtSignature"),
    "Codex, for its own bookkeeping": ("internal_chat_message_metadata_passthrough",),
    "LangChain, on any block": ("id", "name"),
    "MCP text blocks that are passed on whole": ("annotations", "_meta", "meta"),
}
HARMLESS_FIELDS = frozenset(name for names in _BY_SENDER.values() for name in names)

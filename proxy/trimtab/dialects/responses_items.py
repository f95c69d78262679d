"""`/v1/responses`: what each kind of item is. Kinds are told by their form, since the API keeps adding them."""

from trimtab.conversation.model import Call
from trimtab.dialects import codec
from trimtab.dialects.codec import Json, as_text

_BOOKKEEPING_KEYS = ("type", "id", "call_id", "status")


def kind_of(item: Json) -> str:
    return as_text(item.get("type")) or ("message" if "role" in item else "item_reference")


def is_output(item: Json) -> bool:
    return kind_of(item).endswith("_output") or kind_of(item) == "mcp_approval_response"


def awaits_output(item: Json) -> bool:
    """Whether an item of its own answers this one. A built-in call such as a web search holds its own result."""
    return not is_output(item) and (
        "call_id" in item or kind_of(item) in ("function_call", "tool_search_call", "mcp_approval_request")
    )


def call_id_of(item: Json) -> str:
    return as_text(item.get("call_id") or item.get("approval_request_id") or item.get("id"))


def substance_of(item: Json) -> Json:
    """An item less the fields that clients drop or add when they send it back."""
    return {key: value for key, value in item.items() if key not in _BOOKKEEPING_KEYS and value is not None}


def call_of(item: Json) -> Call:
    name = as_text(item.get("name")) or kind_of(item).removesuffix("_call")
    arguments = item["arguments"] if "arguments" in item else substance_of(item)
    return Call(name, codec.canonical_arguments(arguments), call_id_of(item))

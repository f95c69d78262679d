"""Tool definitions without `title` annotations and needless blank space."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from trimtab.conversation.model import Tool

MAX_DEPTH = 64  # a bound on recursion

# Only these keywords hold schemas. Whatever is under any other is data, where "title" means something.
_HOLD_SCHEMAS = frozenset(
    {
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames"),
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    }
)
_HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_BLANK_LINES = re.compile(r"\n{3,}")


def slim_tool(tool: Tool) -> Tool:
    """The same object if it is fixed or has nothing to lose."""
    if tool.fixed:
        return tool
    description, parameters = _tidy(tool.description), _slim(tool.parameters, MAX_DEPTH)
    if description == tool.description and parameters is tool.parameters:
        return tool
    return Tool(tool.name, description, parameters)


def _tidy(description: str) -> str:
    """Relative indentation and spaces inside a line stay: an example may depend on them."""
    if "\t" not in description:  # cleandoc would turn tabs into spaces
        description = inspect.cleandoc("\n".join(line.rstrip() for line in description.split("\n")).rstrip())
    return _BLANK_LINES.sub("\n\n", description.strip())


def _slim(schema: Any, depth: int) -> Any:
    """The same object if nothing in it changes."""
    if not depth:
        return schema
    if isinstance(schema, list):
        items = [_slim(item, depth - 1) for item in schema]
        return schema if all(new is old for new, old in zip(items, schema, strict=True)) else items
    if not isinstance(schema, Mapping):
        return schema
    kept = {
        keyword: _slim_keyword(keyword, value, depth - 1)
        for keyword, value in schema.items()
        if not (keyword == "title" and isinstance(value, str))
    }
    return _unless_same(kept, schema)


def _slim_keyword(keyword: str, value: Any, depth: int) -> Any:
    if keyword == "description" and isinstance(value, str):
        tidy = _tidy(value)
        return value if tidy == value else tidy
    if keyword in _HOLD_SCHEMAS:
        return _slim(value, depth)
    if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, Mapping):
        return _unless_same({name: _slim(schema, depth) for name, schema in value.items()}, value)
    return value


def _unless_same(new: dict[str, Any], old: Mapping[str, Any]) -> Mapping[str, Any]:
    return old if len(new) == len(old) and all(value is old[key] for key, value in new.items()) else new

"""Writes the body of any request of a record: the record's own fields, and the start of its list of messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Raw

from trimtab.dialects import codec
from trimtab.dialects.codec import Json, as_objects, as_text
from trimtab.dialects.responses import awaits_output, kind_of


@dataclass(frozen=True, slots=True)
class Template:
    fields: dict[str, Raw]
    key: str  # of the list; empty for a flat prompt
    items: Sequence[Raw]
    cache_control: Json | None

    def body(self, items: int, model: str) -> bytes:
        fields: Json = self.fields | ({"model": model} if model else {})
        if self.key:
            fields[self.key] = listed = list(self.items[:items])
            if self.cache_control and listed:
                listed[-1] = Raw(codec.dumps(self._marked(codec.loads(listed[-1]), "content")))
                if "system" in fields:
                    fields |= self._marked({"system": codec.loads(fields["system"])}, "system")
        return codec.dumps(fields)

    def _marked(self, holder: Json, key: str) -> Json:
        """With a cache breakpoint on its last block, as Claude Code and its like place one."""
        content = holder.get(key)
        if any("cache_control" in block for block in as_objects(content)):
            return holder
        blocks = [{"type": "text", "text": content}] if as_text(content) else as_objects(content)
        return holder | {key: [*blocks[:-1], blocks[-1] | {"cache_control": self.cache_control}]} if blocks else holder


def is_models(item: Json) -> bool:
    """Whether the model wrote this message, or this item of a Responses request."""
    kind = kind_of(item)
    if "role" in item:
        return as_text(item["role"]) == "assistant"
    return kind in ("reasoning", "item_reference") or kind.endswith("_call") or awaits_output(item)


def turn_starts(items: Sequence[Json], key: str) -> list[int]:
    """Where each of the model's turns begins. In Responses a turn is a stretch of items."""
    by_model = list(map(is_models, items))
    return [at for at, own in enumerate(by_model) if own and not (key == "input" and at and by_model[at - 1])]

"""A file's bytes as a tree of text with line numbers.

YAML's own typing is never used: it reads `off` as false and `010` as 8. The schema says what each text means.
"""

import io
import re
from dataclasses import dataclass
from typing import Any

import yaml

from trimtab.policy.problems import Mistake, quote
from trimtab.policy.text_files import text_lines

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_NODES = 20_000
_CHARACTERS_PER_NODE = 100

# What web pages, word processors and old editors leave in pasted text.
_INVISIBLE = str.maketrans("\u00a0\u2007\u2009\u202f\u3000", " " * 5, "\ufeff\u200b\u2060\x1a")
_CURLY_QUOTES = ("“”", "‘’", "„“")
_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")]
_DIGITS = re.compile(r"[0-9][0-9,.]*")
_STAR_HINT = "put quotes around a glob that starts with *"


@dataclass(frozen=True)
class Scalar:
    line: int
    text: str
    quoted: bool = False

    @property
    def null(self) -> bool:
        return not self.quoted and self.text.lower() in ("", "~", "null")


@dataclass(frozen=True)
class Items:
    line: int
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Table:
    line: int
    entries: tuple[tuple[Scalar, "Node"], ...]


Node = Scalar | Items | Table


def decode(data: bytes) -> str:
    """UTF-8, -16 or -32. Other encodings differ only beyond ASCII, which is harmless in a comment."""
    return "".join(text_lines(io.BufferedReader(io.BytesIO(data)))).translate(_INVISIBLE)


def parse(data: bytes) -> Node:
    if len(data) > MAX_BYTES:
        raise Mistake(1, "the file is larger than 1 MiB, too large for a policy")
    text = _without_tabs(decode(data))
    try:
        return _only_document(text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(line, f"control character U+{error.character:04X}: save the file as plain text") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error) from None
    except (ValueError, OverflowError):
        # PyYAML hands numbers to chr() and int() unchecked.
        raise Mistake(1, "not valid YAML: a number in a \\U escape or a %YAML line is out of range") from None


def _without_tabs(text: str) -> str:
    """A tab between words is a space. In an indent, its width would be a guess."""
    # Indents mean nothing in JSON, which is also YAML.
    is_json = text.lstrip().startswith("{")
    for number, line in enumerate(text.split("\n"), 1):
        words = line.lstrip(" \t")
        indented_by_tab = "\t" in line[: len(line) - len(words)]
        if indented_by_tab and words[:1] not in ("", "#") and not is_json:
            raise Mistake(number, "this line is indented with a tab, which YAML forbids: use spaces")
    return text.replace("\t", " ")


def _syntax_mistake(error: yaml.MarkedYAMLError) -> Mistake:
    """Leaves out PyYAML's excerpt of the line, which may hold a key."""
    context, problem = error.context or "", error.problem or ""
    mark = error.problem_mark
    if "alias" in context:
        problem = _STAR_HINT
    elif "character '`'" in problem:
        problem = "remove the backticks, which belong to Markdown"
    elif "quoted scalar" in context and "end of stream" in problem:
        mark, problem = error.context_mark, "a quote is never closed"
    elif "simple key" in context:
        mark, problem = error.context_mark, "expected `key: value`, with a space after the colon"
    elif "flow" in context and "expected ','" in problem:
        mark, problem = error.context_mark, f"a bracket is not closed, or a comma is missing ({problem})"
    elif "block" in context or "not allowed here" in problem:
        problem = f"check the indents and colons on this line and the one before ({problem})"
    return Mistake(mark.line + 1 if mark else 1, f"not valid YAML: {problem[:200]}")


class _BoundedLoader(yaml.BaseLoader):
    """Refuses a bomb or a deep nest before it is read to its end."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._sizes: dict[str, int] = {}  # of each finished anchor, with its own aliases expanded

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        line, before = event.start_mark.line + 1, self._values
        if self._depth > MAX_DEPTH:
            raise Mistake(line, f"nested more than {MAX_DEPTH} levels deep, too deep for a policy")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._sizes:
                raise Mistake(line, f"no anchor of this name is defined above: {_STAR_HINT}")
            self._count(self._sizes[event.anchor], line)
            return super().compose_node(parent, index)
        # Text can be a list too, and each alias of a long text is read anew.
        text = getattr(event, "value", "")
        self._count(1 + text.count(",") + len(text) // _CHARACTERS_PER_NODE, line)
        # YAML lets an anchor's name be used again, and PyYAML does not.
        self.anchors.pop(event.anchor, None)
        self._sizes.pop(event.anchor, None)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._sizes[event.anchor] = self._values - before
        return node

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_NODES:
            raise Mistake(line, f"more than {MAX_NODES:,} values once aliases are expanded, too many for a policy")


def _only_document(text: str) -> Node:
    documents = (_tree(node) for node in yaml.compose_all(text, _BoundedLoader))
    filled = (node for node in documents if not (isinstance(node, Scalar) and node.null))
    first = next(filled, Table(1, ()))
    if second := next(filled, None):
        raise Mistake(second.line, "a second document starts here: a file holds one policy")
    return first


def _tree(node: yaml.Node) -> Node:
    line = node.start_mark.line + 1
    if node.tag not in _TAGS:
        raise Mistake(line, "YAML tags are not supported: put quotes around text that starts with !")
    if isinstance(node, yaml.ScalarNode):
        return _scalar(line, node.value, quoted=bool(node.style))
    if isinstance(node, yaml.SequenceNode):
        return Items(line, tuple(map(_tree, node.value)))
    entries: list[tuple[Scalar, Node]] = []
    end = -2
    for key_node, value_node in node.value:
        key, value = _tree(key_node), _tree(value_node)
        if not isinstance(key, Scalar):
            raise Mistake(key.line, "a key must be text: put quotes around one that starts with [ or {")
        # To YAML, `{window: 8,192}` is `window: 8` and then a key `192` with no value.
        touches = getattr(node, "flow_style", False) and key_node.start_mark.index == end + 1 and value_node.value == ""
        if touches and (number := _rejoined(entries[-1][1], key)):
            entries[-1], end = (entries[-1][0], number), key_node.end_mark.index
        else:
            entries.append((key, value))
            end = value_node.end_mark.index
    return Table(line, _merged(entries))


def _scalar(line: int, text: str, quoted: bool) -> Scalar:
    if "\ufffd" in text:
        raise Mistake(line, "this line is not valid UTF-8: save the file as UTF-8")
    if not quoted and text[:1] + text[-1:] in _CURLY_QUOTES:
        text, quoted = text[1:-1], True
    return Scalar(line, text.strip(), quoted)


def _rejoined(head: Node, tail: Scalar) -> Scalar | None:
    if isinstance(head, Scalar) and _DIGITS.fullmatch(head.text) and _DIGITS.match(tail.text):
        return Scalar(head.line, f"{head.text},{tail.text}")
    return None


def _merged(entries: list[tuple[Scalar, Node]]) -> tuple[tuple[Scalar, Node], ...]:
    """Refuses a repeated key, and applies `<<: *anchor`."""
    merged: dict[str, tuple[Scalar, Node]] = {}
    for key, value in entries:
        if key.text in merged:
            raise Mistake(key.line, f"the key {quote(key.text)} is already set on line {merged[key.text][0].line}")
        merged[key.text] = (key, value)
    if "<<" in merged:
        key, value = merged.pop("<<")
        for table in value.items if isinstance(value, Items) else (value,):
            if not isinstance(table, Table):
                raise Mistake(key.line, "`<<` takes a mapping, or a list of mappings")
            for entry in table.entries:
                merged.setdefault(entry[0].text, entry)
    return tuple(merged.values())

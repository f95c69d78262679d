"""Python 3.11 before 3.11.5 matches atomic groups, and possessive quantifiers on groups, wrongly."""

import ast
import importlib
import re
from pathlib import Path
from re import _constants, _parser

import pytest

import trimtab

PACKAGE = Path(trimtab.__file__).parent
SOURCES = sorted(path for path in PACKAGE.rglob("*.py") if path.name != "__main__.py")
ONE_CHARACTER = (_constants.LITERAL, _constants.NOT_LITERAL, _constants.IN, _constants.ANY)


def is_unsafe(node):
    if isinstance(node, tuple) and node and node[0] is _constants.ATOMIC_GROUP:
        return True
    if isinstance(node, tuple) and node and node[0] is _constants.POSSESSIVE_REPEAT:
        repeated = node[1][2]
        return len(repeated) != 1 or repeated[0][0] not in ONE_CHARACTER
    return isinstance(node, tuple | list | _parser.SubPattern) and any(map(is_unsafe, node))


def patterns_in(value, depth=3):
    if isinstance(value, re.Pattern):
        yield value
    elif depth and isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from patterns_in(item, depth - 1)


@pytest.mark.parametrize("pattern", [r"a(?:\.b)*+", r"(ab)?+", r"x|(?=(?>a))", r"(?:a|bc){1,3}+"])
def test_the_check_knows_the_constructs(pattern):
    assert is_unsafe(_parser.parse(pattern))
    assert not is_unsafe(_parser.parse(r"\)*+[ab]++(?:a\d++)*"))


def test_no_compiled_pattern_has_them():
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in SOURCES]
    modules = [importlib.import_module(name.removesuffix(".__init__")) for name in names]
    patterns = {pattern for module in modules for pattern in patterns_in(vars(module))}
    assert len(patterns) > 50
    assert [found.pattern for found in patterns if is_unsafe(_parser.parse(found.pattern, found.flags))] == []


def test_no_string_has_them():
    """This finds the patterns that are compiled inside a function too."""
    construct = re.compile(r"(?<!\\)(?:\(\?>|\)(?:[*+?]|\{[\d,]+\})\+)")
    nodes = ((path, node) for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes())))
    strings = ((path, node.value) for path, node in nodes if isinstance(node, ast.Constant))
    assert [(path.name, text) for path, text in strings if isinstance(text, str) and construct.search(text)] == []

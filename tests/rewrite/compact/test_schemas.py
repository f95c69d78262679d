import copy

from trimtab.conversation.model import Tool
from trimtab.rewrite.compact.schemas import slim_tool

DATA = {"title": "kept", "description": "  kept  "}


def schema(**annotation):
    text = {"type": "string", **annotation}
    return {
        **annotation,
        "properties": {
            "title": text,
            "default": {"anyOf": [text, True], "items": text, **annotation},
            "book": {"enum": [DATA], "const": DATA, "default": DATA, "examples": [DATA], "x-form": DATA},
        },
        "$defs": {"title": {"additionalProperties": text}},
        "dependencies": {"title": ["book"]},
        "required": ["title"],
    }


def test_only_title_annotations_go_and_the_original_is_untouched():
    tool = Tool("shelve", "Shelves a book.", schema(title="Note"))
    before = copy.deepcopy(tool)
    assert slim_tool(tool).rendered() == Tool("shelve", "Shelves a book.", schema()).rendered()
    assert tool == before


def test_descriptions_lose_their_margin_but_not_their_shape():
    padded = "\n    Shelves a book.  \n\n\n\n    Args:\n        title:  its name\n    "
    tidy = "Shelves a book.\n\nArgs:\n    title:  its name"
    assert slim_tool(Tool("shelve", padded, schema(description=padded))) == Tool(
        "shelve", tidy, schema(description=tidy)
    )


def test_a_list_under_the_first_line_keeps_its_nesting():
    assert slim_tool(Tool("a", "Modes:\n- one\n  - inner")).description == "Modes:\n- one\n  - inner"


def test_the_same_object_comes_back_when_it_is_slim_or_fixed():
    for tool in (Tool("a", "Slim.", schema()), Tool("a", " padded ", schema(title="Note"), fixed=True)):
        assert slim_tool(tool) is tool


def test_a_very_deep_schema_is_served():
    deep = {}
    for _ in range(5000):
        deep = {"items": deep}
    assert "title" not in slim_tool(Tool("a", "", {"title": "Deep", **deep})).parameters

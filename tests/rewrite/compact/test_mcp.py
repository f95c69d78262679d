import json

import pytest

from trimtab.conversation.model import Call
from trimtab.recognise.envelopes import unwrapped
from trimtab.rewrite.compact.mcp import without_mcp_envelope
from trimtab.rewrite.compact.results import compact_result

TEXT = 'Dock "2" isn\'t open:\n\tsee C:\\new\\gates, or 码头'


def as_json(text, failed=False, **more):
    part = {"type": "text", "text": text, "annotations": None}
    return json.dumps({"_meta": None, "content": [part], **more, "isError": failed}, indent=2)


def as_python(text, failed=False):
    part = f"TextContent(type='text', text={text!r}, annotations=None, meta=None)"
    return f"meta=None content=[{part}] structuredContent=None isError={failed}"


@pytest.mark.parametrize("wrap", [as_json, as_python, lambda text, failed: as_python(as_json(text, failed))])
@pytest.mark.parametrize("failed", [False, True])
def test_the_text_and_the_flag_come_out(wrap, failed):
    compact = compact_result(wrap(TEXT, failed), Call("gates", "{}"), lossy=True)
    assert unwrapped(compact) == ("failed" if failed else "", TEXT)


@pytest.mark.parametrize(
    "text",
    [
        as_json(TEXT, structuredContent={"dock": 2}),
        json.dumps({"content": [{"type": "text", "text": TEXT}, {"type": "image", "data": "AAAA"}]}),
        as_json(TEXT) + " and more",
        as_json(" "),
        as_json("\ud800"),
    ],
)
def test_an_envelope_that_holds_more_or_no_usable_text_stays(text):
    assert without_mcp_envelope(text, reads_a_file=False) == text


def test_a_file_keeps_its_bytes_even_if_it_is_such_a_result():
    file = as_json(TEXT)
    assert without_mcp_envelope(file, reads_a_file=True) == file

import base64
import json
import random
import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dialects.test_request_shapes import MARK, render, text
from tests.support.splicing import parse
from tests.support.wire import CHAT_DIALECTS, convert
from trimtab.conversation.model import MEDIA_TOKENS, MESSAGE_FRAME_TOKENS, Entry, Image, Prompt, digest_of
from trimtab.dialects import blobs, codec
from trimtab.dialects.base import Overrides

every_chat = pytest.mark.parametrize("dialect", CHAT_DIALECTS)


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(40)


def jpeg(width, height):
    comment = b"\xff\xfe" + struct.pack(">H", 50_002) + bytes(50_000)
    return b"\xff\xd8" + comment + b"\xff\xc0\0\x11\x08" + struct.pack(">HH", height, width) + bytes(40)


def gif(width, height):
    return b"GIF89a" + struct.pack("<HH", width, height) + bytes(40)


def webp(width, height):
    size = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    return b"RIFF\0\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0" + size + bytes(40)


def picture(data, **more):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}", **more},
    }


def showing(dialect, *parts, model="m"):
    return convert(dialect, {"model": model, "messages": [{"role": "user", "content": list(parts)}]})


@every_chat
@pytest.mark.parametrize("write", [png, jpeg, gif, webp])
def test_an_images_size_is_read_from_its_header(dialect, write):
    (message,) = parse(dialect, showing(dialect, picture(write(1280, 800)))).conversation.messages
    assert message.images == (Image(1280, 800),)


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("claude-sonnet-4-5-20250929", (1000, 1000), "", 1296),
        ("claude-sonnet-4-20250514", (3840, 2160), "", 1568),
        ("anthropic/claude-opus-4.8", (3840, 2160), "", 4784),
        ("claude-opus-5-5", (3840, 2160), "", 4784),
        ("gpt-4o", (1024, 1024), "", 765),
        ("gpt-4o", (2048, 4096), "high", 1105),
        ("gpt-4o", (2048, 4096), "low", 85),
        ("gpt-4.1-mini", (1024, 1024), "", 1024),
        ("gpt-5.5", (3840, 2160), "", 8160),
        ("gpt-5.5", (4096, 4096), "high", 2500),
        ("gemini-2.5-pro", (300, 300), "", 258),
        ("llava", (3840, 2160), "", MEDIA_TOKENS),
    ],
)
def test_an_image_is_charged_by_the_models_rule(model, size, detail, tokens):
    request = parse("openai", showing("openai", picture(png(*size), detail=detail), model=model))
    assert request.conversation.tokens - MESSAGE_FRAME_TOKENS == tokens


@given(write=st.sampled_from([png, jpeg, gif, webp]), kept=st.integers(0, 24), junk=st.binary(max_size=40))
def test_a_link_or_a_broken_header_is_charged_something(write, kept, junk):
    link = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    body = showing("openai", link, picture(write(9, 9)[:kept] + junk), model="claude-opus-5-5")
    assert MEDIA_TOKENS < parse("openai", body).conversation.tokens < MEDIA_TOKENS + 5000


@every_chat
@pytest.mark.parametrize("said", ["Look.", ""])
def test_media_can_be_left_out_and_leave_no_empty_message(dialect, said):
    request = parse(dialect, showing(dialect, *[text(said)] * bool(said), picture(png(9, 9))))
    entry = Entry(request.conversation.messages[0], 0, drop_media=True)
    (back,) = parse(dialect, request.render(Prompt([entry], []), Overrides())).conversation.messages
    assert (back.media, back.text) == (0, said or "[media left out]")


def test_a_dropped_images_breakpoint_stays():
    request = parse("openai", showing("openai", text("a"), picture(png(9, 9)) | MARK))
    entry = Entry(request.conversation.messages[0], 0, drop_media=True)
    assert json.loads(request.render(Prompt([entry], []), Overrides()))["messages"][0]["content"] == [text("a", **MARK)]


def test_an_excerpt_keeps_each_caption_with_its_picture():
    shots = [picture(png(9, n)) for n in (1, 2, 3)]
    parts = [part for n, shot in enumerate(shots) for part in (text(f"Page {n}\nsame\nend {n}"), shot)]
    request = parse("openai", showing("openai", *parts))
    assert request.conversation.messages[0].interleaved
    sent = render(request, edits={0: "[cleared]\nPage 0\n[gap]\nPage 2\nsame"})["messages"][0]["content"]
    assert sent == [text("[cleared]\nPage 0\n[gap]"), shots[0], text("[…]"), shots[1], text("Page 2\nsame"), shots[2]]


_strings = st.lists(st.sampled_from(["A" * 20_000, "7" * 9000, '"', "\\", "\n", " ", "data:x,"]), max_size=5).map(
    "".join
)


@given(st.lists(_strings | st.just(10**300), max_size=4))
def test_lifting_blobs_leaves_valid_json_and_loses_nothing(values):
    data = json.dumps(values).encode()
    small, found = blobs.lifted(data)
    assert len(json.loads(small)) == len(values)
    assert blobs.restored(codec.dumps(codec.loads(small)), found) == codec.dumps(values)


def test_a_large_image_has_the_digest_of_its_whole_part():
    part = picture(png(9, 9) + bytes(100_000))
    (message,) = parse("openai", showing("openai", part)).conversation.messages
    assert message.opaque == digest_of(codec.canonical(part))


@every_chat
def test_screenshots_are_copied_only_into_the_body_that_is_sent(dialect):
    shots = [picture(png(9, 9) + random.Random(f"{dialect}{n}").randbytes(150_000)) for n in range(20)]
    chat = {"messages": [{"role": "user", "content": [text("Shown."), shot]} for shot in shots]}
    body = json.dumps(convert(dialect, chat)).encode()
    tracemalloc.start()
    try:
        request = parse(dialect, body)
        entries = [Entry(m.with_text("Cut."), at, True) for at, m in enumerate(request.conversation.messages)]
        sent = request.render(Prompt(entries, []), Overrides())
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1.1 * len(body)
    assert peak < 1.5 * len(body)
    assert parse(dialect, sent).conversation.messages == [entry.message for entry in entries]

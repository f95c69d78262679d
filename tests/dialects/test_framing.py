import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.dialects.framing import Framer, SSEFramer

CASES = {
    "lf": (SSEFramer, b"data: a\n\ndata: b\n\n", [b"a", b"b"]),
    "crlf": (SSEFramer, b"data: a\r\n\r\ndata: b\r\n\r\n", [b"a", b"b"]),
    "cr": (SSEFramer, b"data: a\r\rdata: b\r\r", [b"a", b"b"]),
    "one crlf is one line end": (SSEFramer, b"event: x\r\ndata: a\r\ndata: b\r\n\r\n", [b"a\nb"]),
    "keep-alive comment": (SSEFramer, b": ping\n\ndata: a\n\n", [b"a"]),
    "no space": (SSEFramer, b"data:a\n\n", [b"a"]),
    "byte order mark": (SSEFramer, b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
    "unicode line separator": (SSEFramer, "data: a\u2028b\n\n".encode(), ["a\u2028b".encode()]),
    "unclosed": (SSEFramer, b"data: a\n\ndata: b", [b"a", b"b"]),
    "lines": (Framer, b"{}\n[]\r\n1", [b"{}\n", b"[]\r\n", b"1"]),
}


def frames(framer, data, size):
    found = [frame for start in range(0, len(data), size) for frame in framer.feed(data[start : start + size])]
    return [*found, framer.flush()]


@pytest.mark.parametrize("size", [1, 3, 4096])
@pytest.mark.parametrize(("kind", "data", "expected"), CASES.values(), ids=list(CASES))
def test_events_do_not_depend_on_chunking(kind, data, expected, size):
    assert list(filter(None, map(kind.payload, frames(kind(), data, size)))) == expected


@pytest.mark.parametrize("kind", [Framer, SSEFramer])
@given(data=st.lists(st.sampled_from([b"\n", b"\r", b"data: a", b":", b"\xff"])).map(b"".join), size=st.integers(1, 9))
def test_frames_are_the_input_however_it_is_cut(kind, data, size):
    found = frames(kind(), data, size)
    assert b"".join(found) == data
    assert found == frames(kind(), data, len(data) + 1)


@pytest.mark.parametrize("kind", [Framer, SSEFramer])
def test_an_event_of_megabytes_comes_out_whole(kind):
    event = kind.frame(b"x" * (4 << 20))
    assert frames(kind(), event, 512) == [event, b""]


@pytest.mark.parametrize("kind", [Framer, SSEFramer])
def test_an_endless_event_is_passed_on_and_not_kept(kind):
    found = frames(kind(max_event_bytes=100), b"x" * 1000, 10)
    assert b"".join(found) == b"x" * 1000
    assert max(map(len, found)) <= 110

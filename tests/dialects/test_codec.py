import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.dialects import codec

SPELLINGS = ["\\ud83d", "\\uDE00", "\\\\", "ud800", "\\u0041", '\\"', "NaN", "-Infinity", "\\n", "1"]
STRINGS = st.lists(st.sampled_from(SPELLINGS)).map(lambda parts: f'"{"".join(parts)}"'.encode())


@given(key=STRINGS, value=STRINGS)
def test_what_is_decoded_is_clean_and_what_stays_encoded_is_exact(key, value):
    def clean(text):
        return json.loads(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    array = b"[%b, NaN]" % value
    assert codec.loads(array)[0] == clean(value)
    assert codec.members(b"{%b:%b}" % (key, array)) == {clean(key): array}
    assert codec.elements(array, 2) == [value, b"NaN"]


@pytest.mark.parametrize("broken", [b"[NaN", b'["\\ud800]', b"[NaN,]", b"[Infinit]", b'"' * 100_001])
def test_broken_json_is_still_refused(broken):
    for read in (codec.loads, codec.members, lambda data: codec.elements(data, 9)):
        with pytest.raises(ValueError):
            read(broken)

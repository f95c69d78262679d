"""Reads compacted data back. It shares no code with the compactor, so a round trip through it is a proof."""

import json
import re

from hypothesis import strategies as st

STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
ATOM = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null", re.ASCII)
TABLE = re.compile(r"\[(\d+) (rows|rows, each a JSON line|lists of rows, a blank line between lists):\n")
KEYED_TABLE = re.compile(r"\{(\d+) rows by (.*):\n")
FENCE = re.compile(r"(`{3,})\n")
BARE_NAME, BARE_CELL = re.compile(r"[^.|\n]*"), re.compile(r"[^|\n]*")


class Reader:
    """A number or constant is read as ("atom", spelling), and an object as ("object", pairs in order of key)."""

    def __init__(self, text):
        self.text, self.at, self.last_block = text, 0, None

    def take(self, wanted):
        found = re.compile(re.escape(wanted) if isinstance(wanted, str) else wanted).match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def value(self):
        self.take(re.compile(r"[ \t\r\n]*"))
        if self.take("[the text of the block above]"):
            return text_or_data(self.last_block)
        if self.take("[the data of the block above]"):
            return read(self.last_block)
        if fence := self.take(FENCE):
            end = self.text.index("\n" + fence[1], self.at)
            self.last_block, self.at = self.text[self.at : end], end + 1 + len(fence[1])
            return text_or_data(self.last_block)
        if table := self.take(TABLE):
            return self.table(int(table[1]), grouped=table[2].startswith("lists"))
        if table := self.take(KEYED_TABLE):
            return self.keyed_table(int(table[1]), table[2])
        if self.take("["):
            return self.items("]", self.value)
        if self.take("{"):
            return an_object(self.items("}", self.member))
        if string := self.take(STRING):
            return text_or_data(json.loads(string[0]))
        return ("atom", self.take(ATOM)[0])

    def sign(self, sign):
        return self.take(re.compile(r"[ \t\r\n]*" + re.escape(sign)))

    def items(self, closer, item):
        items = []
        while not self.sign(closer):
            assert not items or self.sign(",")
            items.append(item())
        return items

    def member(self):
        key = self.value()
        assert self.sign(":")
        return key, self.value()

    def separated(self, separator, item):
        items = [item()]
        while self.take(separator):
            items.append(item())
        return items

    def line(self, item):
        items = self.separated("|", item)
        assert self.take("\n")
        return items

    def name(self):
        return json.loads(quoted[0]) if (quoted := self.take(STRING)) else self.take(BARE_NAME)[0]

    def header(self):
        return self.line(lambda: self.separated(".", self.name))

    def cell(self):
        if self.text[self.at] in '"[{':
            return self.value()
        bare = self.take(BARE_CELL)[0]
        return None if not bare else ("atom", bare) if ATOM.fullmatch(bare) else bare

    def table(self, count, grouped):
        header, groups = self.header(), [[]]
        while not self.take("]"):
            if self.take("\n"):
                groups.append([])
            groups[-1].append(record(zip(header, self.line(self.cell), strict=True)))
        items = groups if grouped else groups[0]
        assert len(items) == count
        return items

    def keyed_table(self, count, key_name):
        header, pairs = self.header(), []
        key_reader = Reader(key_name)
        key_index = header.index(key_reader.separated(".", key_reader.name))
        for _ in range(count):
            cells = list(zip(header, self.line(self.cell), strict=True))
            pairs.append((cells[key_index][1], record(cells[1:] if key_name == "(key)" else cells)))
        assert self.take("}")
        return an_object(pairs)


def an_object(pairs):
    return ("object", sorted(pairs, key=lambda pair: repr(pair[0])))


def record(cells):
    pairs, nested = [], {}
    for (name, *rest), value in cells:
        if rest:
            nested.setdefault(name, []).append((rest, value))
        elif value is not None:
            pairs.append((name, value))
    return an_object(pairs + [(name, record(inner)) for name, inner in nested.items()])


def read(text):
    reader = Reader(text)
    value = reader.value()
    assert not text[reader.at :].strip()
    return value


def text_or_data(text):
    """Data inside a string is compared as data too."""
    if text.startswith(("[", "{")):
        try:
            return ("string", read(text))
        except (AssertionError, TypeError, ValueError, IndexError):
            pass
    return text


TRICKY = ["", " a", "a ", "a|b", "a.b", "12", "1e3", "true", "None", "[x", "{", "]", "}", '"', "\\", "`", "(key)", "é"]
words = st.sampled_from(TRICKY) | st.text(max_size=8) | st.sampled_from(["red", "New York", "\ud83d", "a\nb", "😀"])
keys = st.sampled_from(["identifier", "display_name", "created_at_utc", "measurements", *TRICKY[:8], "(key)"])
prose = st.lists(st.sampled_from(["He said so.", 'It is "so".', "```", "\tC:\\new", "", "né"]), min_size=8).map(
    "\n".join
)


def _quoted(strings):
    return st.builds(json.dumps, strings, ensure_ascii=st.booleans())


def _wrapped(opener, items, closer, gap=" "):
    return opener + gap + f",{gap}".join(items) + gap + closer


def _object(pairs, gap=" "):
    return _wrapped("{", [f"{json.dumps(key)}: {value}" for key, value in pairs], "}", gap)


def _array(items, gap=" "):
    return _wrapped("[", items, "]", gap)


scalars = _quoted(words) | st.sampled_from(["1.10", "1e3", "-0", "0.0", "1E+400", "9" * 40, "true", "false", "null"])


@st.composite
def like_objects(draw, values=scalars):
    names = ["a_long_and_steady_key", "another_steady_key_here", *draw(st.lists(keys, max_size=3, unique=True))]
    inner = draw(st.lists(keys, max_size=2, unique=True))
    rows = []
    for _ in range(draw(st.integers(2, 5))):
        pairs = [(name, draw(values)) for name in names[: len(names) - draw(st.sampled_from([0, 0, 0, 1]))]]
        rows.append(_object([*pairs, ("nested", _object([(name, draw(scalars)) for name in inner]))]))
    return rows


def _containers(values):
    gaps, rows = st.sampled_from(["", " ", "\n    "]), like_objects(values)
    return st.one_of(
        st.builds(_array, st.lists(values, max_size=3), gaps),
        st.builds(_object, st.lists(st.tuples(keys, values), max_size=3), gaps),
        st.builds(_array, rows, gaps),
        rows.map(lambda rows: _array([_array(rows), _array(rows[:1])])),
        rows.map(lambda rows: _object([(f"{index}", row) for index, row in enumerate(rows)])),
        rows.map(lambda rows: _object([(f"k{i}", f'{{"id": "k{i}", {row[1:]}') for i, row in enumerate(rows)])),
    )


_flat = _containers(scalars)
_echoes = _flat.map(lambda data: _object([("text", json.dumps(data)), ("again", json.dumps(data)), ("data", data)]))
documents = _containers(scalars | _quoted(prose) | _flat | _quoted(_flat)) | _echoes

import re

from hypothesis import given
from hypothesis import strategies as st

from trimtab.rewrite.compact.repeats import SAMPLED_LINES, fingerprints, point_at_repeats

LINES = [f"    total_{n} = measure(sample_{n}, scale={n * 37}) + offset_{n}" for n in range(60)]
FILE = "\n".join(LINES)
WHOLE = re.compile(r"\[same as earlier result starting `(.*)`\]")
RUN = re.compile(r"\[(\d+) lines? as earlier, (?:from|starting) `(.*?)`(?: to `.*`)?\]")


def restored(text, earlier):
    """By the quoted words alone, as a model must: every place that they lead to has to say the same."""
    if whole := WHOLE.fullmatch(text):
        (only,) = {shown for _, shown in earlier if " ".join(shown[:192].split())[:48] == whole[1]}
        return only
    lines = []
    for line in text.split("\n"):
        if run := RUN.fullmatch(line):
            texts = [shown.split("\n") for _, shown in earlier]
            (line,) = {
                "\n".join(shown[start : start + int(run[1])])
                for shown in texts
                for start in range(len(shown))
                if shown[start].strip()[:48] == run[2]
            }
        lines.append(line)
    return "\n".join(lines)


stretches = st.builds(lambda start, count: LINES[start : start + count], st.integers(0, 40), st.integers(1, 40))
odd_lines = st.sampled_from(["", "}", "```", "a changed line here", LINES[9].strip(), LINES[20] + " # note"])
texts = st.lists(stretches | st.lists(odd_lines, max_size=2), max_size=4).map(
    lambda parts: "\n".join(line for part in parts for line in part)
)


@given(texts, st.lists(texts, max_size=3), st.booleans())
def test_pointers_read_back_from_their_targets(text, others, seen_before):
    earlier = [(f"r{n}", shown) for n, shown in enumerate(others + [text] * seen_before)]
    pointed, refs = point_at_repeats(text, earlier)
    assert restored(pointed, earlier) == text
    assert restored(pointed, [(ref, shown) for ref, shown in earlier if ref in refs]) == text
    assert "ref=" not in pointed


def test_a_whole_repeat_is_one_pointer():
    pointer = "[same as earlier result starting `total_0 = measure(sample_0, scale=0) + offset_0 `]"
    assert point_at_repeats(FILE, [("r0", "other"), ("r1", FILE)]) == (pointer, ("r1",))


def test_a_changed_line_stands_between_quotes_of_its_neighbours():
    pointed, _ = point_at_repeats(FILE.replace(LINES[30], "    changed()"), [("r1", FILE)])
    before, changed, after = pointed.split("\n")
    assert (changed, "to `total_29 " in before, "from `total_31 " in after) == ("    changed()", True, True)


def test_a_line_on_which_two_versions_differ_is_shown():
    pointed, refs = point_at_repeats(FILE, [("old", FILE.replace(LINES[30], "    stale()")), ("new", FILE)])
    assert refs
    assert LINES[30].strip()[:40] in pointed


def test_a_record_is_not_pointed_at_when_another_starts_alike():
    record = " ".join(LINES) + " state=%s"
    assert fingerprints(record % "on") & fingerprints(record % "off")
    assert point_at_repeats(record % "on", [("a", record % "on"), ("b", record % "off")]) == (record % "on", ())


def test_short_repeats_and_texts_that_hold_a_pointer_stay():
    for text in ("\n".join(LINES[:2]), FILE + "\n[9 lines as earlier, from `a` to `b`]"):
        assert point_at_repeats(text, [("r1", text)]) == (text, ())


def test_fingerprints_are_few_and_the_same_in_every_process():
    assert fingerprints("123456789") == {0xCBF43926}
    assert len(fingerprints("\n".join(f"line number {n}" for n in range(5000)))) <= SAMPLED_LINES + 1
    assert fingerprints(FILE) & fingerprints("\n".join(LINES[20:40]))
    assert not fingerprints(FILE) & fingerprints("something else entirely")


def test_many_equal_lines_are_served():
    text = "the very same long line\n" * 40_000
    assert restored(point_at_repeats(text + "new", [("r1", text)])[0], [("r1", text)]) == text + "new"

import contextlib
import hashlib
import json

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trimtab.policy.keys import KEYS, apply
from trimtab.policy.problems import PolicyError
from trimtab.policy.schema import Policy
from trimtab.policy.source import read_source

HASH = hashlib.sha256(b"key").hexdigest()
SAMPLE = "# café\nmode: shadow\ntools:\n  max: off\n  always: [größe_*]\nguard:\n  window: 8k\n"


def read(text):
    return read_source("team.yaml", text if isinstance(text, bytes) else text.encode())


def settings(text):
    return {".".join(path): value for path, value in read(text).settings.items()}


def problems(text):
    with pytest.raises(PolicyError) as caught:
        read(text)
    return str(caught.value)


SAVED = {
    "utf-8": SAMPLE.encode(),
    "bom": SAMPLE.encode("utf-8-sig"),
    "crlf": SAMPLE.replace("\n", "\r\n").encode(),
    "cr": SAMPLE.replace("\n", "\r").encode(),
    "utf-16": SAMPLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": SAMPLE.encode("utf-16-be"),
    "utf-32": SAMPLE.encode("utf-32"),
    "latin-1 comment": b"# caf\xe9\n" + SAMPLE.encode(),
    "no-break spaces": SAMPLE.replace(" ", "\u00a0").encode(),
    "tabs between words": SAMPLE.replace(": ", ":\t").replace("\n", "\t\n\t\n").encode(),
    "document marks": f"---\n{SAMPLE}...\n---\n".encode(),
    "json": json.dumps(yaml.safe_load(SAMPLE), indent="\t").encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=list(SAVED))
def test_how_a_file_is_saved_does_not_matter(data):
    assert settings(data) == {"mode": "shadow", "tools.max": "off", "tools.always": ("größe_*",), "guard.window": 8192}


@pytest.mark.parametrize("layout", ["guard:\n  window: %s\n  reserve: 5", "guard: {window: %s, reserve: 5}"])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, 8192) for typed in ["8k", "8K", "8 k", "8,192", "8_192", "8 192", "'8192'", "8192.0", "08192"]),
        ("1,048,576", 1048576),
        ("128,000", 128000),
        ("1M", 1048576),
        ("1.5k", 1536),
        ("1e5", 100000),
        ("010", 10),
        ("off", "off"),
        ("Off", "off"),
        ("false", "off"),
        ("AUTO", "auto"),
    ],
)
def test_sizes(layout, typed, meant):
    assert settings(layout % typed) == {"guard.window": meant, "guard.reserve": 5}


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("cache: {read_price: 0,125}", 0.125),
        ("cache: {write_price: 1}", 1.0),
        ("cache: {breaks: when-it-pays}", "when_it_pays"),
        ("results: {digest_share: 5%}", 0.05),
        ("notes: {enabled: off}", False),
        ("notes: {enabled: Yes}", True),
        ("tools: {max: 0}", 0),
        ("tools: {always: search}", ("search",)),
        ("tools:\n  always: a, b*", ("a", "b*")),
        ("tools:\n  always:", ()),
        ("tools: {always: [no, 1.10, off, 'two words']}", ("no", "1.10", "off", "two words")),
        ("tools: {never: [“admin_*”]}", ("admin_*",)),
        ("budget: {max_tokens: ~}", None),
        ("upstream:", None),
        ("upstream: http://[::1]:8000/V1", "http://[::1]:8000/V1"),
        (f"api_keys_sha256: {HASH.upper()}", (HASH,)),
        (f"api_keys_sha256:\n- {HASH}  -\n- sha256:{HASH}", (HASH,)),
        (f"api_keys_sha256: [{'1' * 64}]", ("1" * 64,)),
    ],
)
def test_values(text, meant):
    (value,) = settings(text).values()
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing\n", "---\n", "{}", "tools:\n  # max: 3\nmodels:\n", "\ufeff"])
def test_a_file_may_say_nothing(text):
    assert settings(text) == {}


def test_an_anchors_name_may_be_used_again():
    text = "tools: {always: &a [x], never: *a}\nresults: {never_clear: &a [y], instructions: *a}"
    assert list(settings(text).values()) == [("x",), ("x",), ("y",), ("y",)]


def test_anchors_and_merge_keys():
    text = "models:\n  a: &small {guard: {window: 4k}, usage: received}\n  b: {<<: *small, usage: sent}"
    assert read(text).models["b"] == {("guard", "window"): 4096, ("usage",): "sent"}


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("mode: shadow\nresults:\n  keep_lats: 3", 3, "did you mean `keep_last`?"),
        ("extend: off", 1, "did you mean `extends`?"),
        ("window: 8k", 1, "belongs under `guard`"),
        ("windw: 8k", 1, "did you mean `guard.window`?"),
        ("guard:\n  mode: shadow", 2, "belongs at the top level"),
        ("guard.window: 8k", 1, "write it as `guard: {window: ...}`"),
        ("guard: {window:8k}", 1, "put a space after the colon"),
        ("budget: {zzz: 1}", 1, "the keys here are max_tokens"),
        ("mode: shadwo", 1, "did you mean `shadow`?"),
        ("guard:\n\twindow: 8k", 2, "indented with a tab"),
        ("mode: shadow\nusage: sent\nmode: enforce", 3, "'mode' is already set on line 1"),
        ("guard:\n  window: 8.000", 2, "write 8000"),
        ("cache: {write_price: 1,250}", 1, "write 1.250"),
        ("guard: {window: 8, 192}", 1, "unknown key '192'"),
        ("guard: {window: 81,92}", 1, "a whole number"),
        ("guard: {window: 0}", 1, "a whole number from 1"),
        ("guard: {window: 1e99}", 1, "too large"),
        ("guard: {window: true}", 1, "a whole number"),
        ("guard:\n  window:", 2, "has no value"),
        ("cache: {read_price: .nan}", 1, "a number from 0"),
        ("results: {digest_share: 25}", 1, "the most is 1"),
        ("notes: off", 1, "any of: enabled"),
        ("own_tools:\n- recall\n- recal", 3, "did you mean `recall`?"),
        ("tools:\n  always: *_file", 2, "put quotes around a glob"),
        ("models:\n  *: {}", 2, "put quotes around a glob"),
        ("tools:\n  always:\n    a\n    b", 3, "mistyped list"),
        ("tools: {always: [a\nmode: shadow\nusage: sent", 1, "bracket is not closed"),
        ("mode: 'shadow\nusage: sent\n", 1, "quote is never closed"),
        ("upstream: localhost:11434", 1, "an http(s) URL"),
        ("upstream: http://host:port", 1, "an http(s) URL"),
        ("api_keys_sha256:\n", 1, "write []"),
        ("api_keys_sha256: ''\n", 1, "write []"),
        ("models:\n  m:\n    api_keys_sha256: []", 3, "for the whole team"),
        ("models:\n  m:\n    allow_shadow_header: true", 3, "for the whole team"),
        ("models:\n  m:\n    guard: {windows: 1}", 3, "models.m.guard: unknown key"),
        ("models:\n  guard: {}", 2, "a model name or a glob"),
        ("mode: shadow\n---\nmode: enforce", 3, "second document"),
        ("```yaml\nmode: shadow\n```", 1, "remove the backticks"),
        ("mode: ｓｈａｄｏｗ", 1, "did you mean `shadow`?"),
        ("- mode", 1, "`key: value`"),
        ("mode: !!python/name:os.getcwd", 1, "tags are not supported"),
        ("\nmode: \0\0x", 2, "control character"),
        ('mode: "\\UFFFFFFFF"', 1, "out of range"),
        (b"tools: {always: [gr\xf6\xdfe]}", 1, "save the file as UTF-8"),
        ("tools: &a {always: *a}", 1, "no anchor"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, says):
    message = problems(text)
    assert message.startswith(f"team.yaml:{line}: ")
    assert says in message


def test_every_problem_is_listed():
    lines = problems("mode: x\nusage: y\nnotes: {tpo: 1}").splitlines()
    assert [line.split(":")[1] for line in lines] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "text",
    [
        "api_keys_sha256: [sk-hunter2]",
        "api_keys_sha256: [sk-hunter2",
        "mode: shadow\napi_keys_sha256:sk-hunter2\nusage: sent",
        "{api_keys_sha256:sk-hunter2}",
        "api_key: sk-hunter2",
        "upstream: htp://me:hunter2@host",
        "history: {summary_api_key_env: sk-hunter2}",
    ],
)
def test_a_pasted_secret_is_not_repeated(text):
    assert "hunter2" not in problems(text)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(40))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 14}*a{n}{']' * 14}\n" for n in range(100))
HUGE = {
    "aliases in a chain": (CHAIN, "too many"),
    "aliases": (LAUGHS, "too many"),
    "merges": (MERGES, "too many"),
    "aliased list in text": ("a: &a " + "x," * 5000 + "\nb: [*a, *a, *a, *a]", "too many"),
    "aliased long text": ("a: &a " + "x" * 50_000 + f"\nb: [{'*a, ' * 100}]", "too many"),
    "brackets": ("[" * 500_000, "too deep"),
    "dashes": ("- " * 400_000, "too deep"),
    "size": ("#" * 2_000_000, "too large"),
    "digits": ("notes: {top: " + "9" * 20_000 + "}", "a whole number"),
    "problems": ("".join(f"k{n}: 1\n" for n in range(500)), "stopped here"),
}


@pytest.mark.parametrize(("text", "says"), HUGE.values(), ids=list(HUGE))
def test_huge_input_gets_a_short_refusal(text, says):
    message = problems(text)
    assert says in message
    assert len(message) < 20_000


NAMES = st.sampled_from(sorted({path[-1] for path in KEYS} | {"models", "extends", "<<"}))
WORDS = st.sampled_from(["auto", "off", "8k", "8,192", "0,5", "-1", "5%", "recall", "http://h", "null", HASH])
MARKS = st.sampled_from([*"{}[],:-?&*!|>'\"#%\\\t\n ", ": ", "\n  ", "- ", "&a ", "*a", "---\n", "%YAML 1.1\n"])
LEAVES = WORDS | st.text(max_size=5) | st.integers() | st.floats() | st.booleans() | st.none()
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2))
ONE_KEY = st.builds(
    lambda path, value: {path[0]: {path[1]: value} if path[1:] else value}, st.sampled_from(list(KEYS)), LEAVES | TREES
)


@given(st.binary() | st.lists(NAMES | WORDS | MARKS).map("".join) | (TREES | ONE_KEY).map(yaml.safe_dump))
def test_any_input_gives_a_valid_policy_or_problems(data):
    with contextlib.suppress(PolicyError):
        policy = apply(Policy(), read(data).settings)
        assert hash(msgspec.json.decode(msgspec.json.encode(policy), type=Policy)) == hash(policy)


@given(st.integers(1, 10**9), st.sampled_from([",", "_", " ", ""]), st.booleans())
def test_grouped_digits_keep_their_value(number, separator, flow):
    typed = f"{number:,}".replace(",", separator)
    text = f"budget: {{max_tokens: {typed}}}" if flow else f"budget:\n  max_tokens: {typed}"
    assert settings(text) == {"budget.max_tokens": number}

import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml

from trimtab.policy.keys import KEYS, apply
from trimtab.policy.presets import PRESETS, preset
from trimtab.policy.reference import GENERATED, json_schema
from trimtab.policy.schema import Policy
from trimtab.policy.source import read_source

ROOT = Path(__file__).parents[2]
VALIDATOR = jsonschema.Draft7Validator(json.loads(json_schema()))


@pytest.mark.parametrize("target", GENERATED)
def test_generated_files_are_current(target):
    assert (ROOT / target).read_text("utf-8") == GENERATED[target](), "run: python -m trimtab.policy.reference"


def test_every_key_is_described():
    assert [path for path, key in KEYS.items() if not key.description] == []


def test_the_schema_and_the_reader_accept_the_shipped_files_and_the_manual():
    jsonschema.Draft7Validator.check_schema(VALIDATOR.schema)
    files = [path.read_text("utf-8") for path in (ROOT / "policies").rglob("*.yaml")]
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/policies.md").read_text("utf-8"), re.DOTALL)
    assert files and blocks
    for text in files + blocks:
        read_source("file", text.encode())
        VALIDATOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize("name", PRESETS)
def test_a_policy_written_out_in_full_reads_back(name):
    data = msgspec.json.encode(preset(name))
    VALIDATOR.validate(json.loads(data))
    assert apply(Policy(), read_source("file", data).settings) == preset(name)


@pytest.mark.parametrize(
    "text",
    ["toolz: {}", "guard: {window: 0}", "guard: {window: big}", "own_tools: [x]", "models: {m: {api_keys_sha256: []}}"],
)
def test_the_schema_refuses_mistakes(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))

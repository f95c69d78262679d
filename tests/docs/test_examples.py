import asyncio
import re
import sys
from pathlib import Path

import pytest

from trimtab.conversation.layers import LAYERS

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
async def output_of(start):
    proxy = await start(policies=str(EXAMPLES / "policies"))

    async def run(name):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(sys.executable, "-B", EXAMPLES / name, proxy.url, stdout=pipe)
        output = (await process.communicate())[0].decode()
        print(output)
        assert process.returncode == 0
        assert not proxy.upstream.prompts
        return output

    return run


def ratios_in(output):
    return [float(ratio) for ratio in re.findall(r"([\d.]+) times fewer", output)]


async def test_the_budget_adds_up_by_layer(output_of):
    sizes = {layer: int(size) for layer, size in map(str.split, (await output_of("budget.py")).splitlines())}
    assert sizes.pop("total") == sum(sizes.values())
    assert tuple(sizes) == LAYERS
    assert {layer for layer, size in sizes.items() if not size} == {"state", "notes"}
    assert max(sizes, key=sizes.get) == "tools"


async def test_selection_sends_the_current_answer_in_far_fewer_tokens(output_of):
    output = await output_of("selection.py")
    assert "36 notes" in output
    assert "Tuesdays" in output.splitlines()[3]
    assert ratios_in(output)[0] >= 8.5


async def test_compression_keeps_the_row_count_and_the_format(output_of):
    output = await output_of("compression.py")
    clearing, folding = ratios_in(output)
    assert 2200 < int(re.search(r"clearing: (\d+)", output)[1]) < 2600
    assert clearing >= 3.2 and folding >= 5.3
    assert output.count("kept: 48,213 rows, as a Markdown table") == 2

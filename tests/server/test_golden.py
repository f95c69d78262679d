"""What the model reads, as text, so that a change to it shows as a diff."""

import pytest

from tests.support import golden


@pytest.mark.parametrize("name", golden.RUNS)
async def test_the_model_reads_what_it_did(start, name):
    assert await golden.transcript(start, name) == (golden.FOLDER / f"{name}.txt").read_text()


@pytest.mark.parametrize("dialect", ["messages", "responses", "ollama"])
async def test_every_dialect_is_cut_alike(start, dialect):
    expected = (golden.FOLDER / "recall.txt").read_text()
    assert await golden.transcript(start, "recall", dialect) == expected

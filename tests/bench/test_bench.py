"""Keeps the benchmark running. It judges no speed."""

import pytest

from tests.bench import __main__ as bench
from tests.bench import peers
from tests.bench.figures import Figure, percentile
from tests.bench.prompts import Run


@pytest.mark.parametrize(
    ("row", "lines"), [("known", 4), ("herd", 3), ("crowd", 1), ("endurance", 4), ("recording", 4)]
)
@pytest.mark.slow
async def test_a_row_runs_against_real_servers(row, lines):
    figures = await bench.run(bench.ROWS[row], kit=None, scale=0.002)
    assert len(figures) == lines
    assert all(figure.target is None and figure.name in figure.line() for figure in figures)
    assert all((figure.ours == 0) == figure.name.startswith("errors") for figure in figures)


def test_rows_that_need_the_kit_are_left_out_by_name(tmp_path, capsys):
    assert bench.main(["steps", "footprint", "--kit", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("steps: ")
    assert printed.count(f"left out: {tmp_path}") == 2


def test_an_unknown_row_is_named(capsys):
    with pytest.raises(SystemExit):
        bench.main(["nown"])
    assert "'nown'" in capsys.readouterr().err


def test_a_missed_target_fails_the_run(monkeypatch, capsys):
    async def run(row, kit, scale):
        return [Figure("near", "ms", 4, 1, "bare", 4), Figure("far", "ms", 5, 1, "bare", 4)]

    monkeypatch.setattr(bench, "run", run)
    assert bench.main(["known"]) == 1
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:]] == ["met", "MISSED"]


def test_percentiles_are_samples():
    assert [percentile(range(100, 0, -1), share) for share in (0.5, 0.99)] == [50, 99]


def test_a_run_has_its_size_and_grows_at_its_end():
    run = Run(1, 200_000)
    body = run.body()
    assert 200_000 <= len(body) < 205_000
    assert run.next_body()[:199_000] == body[:199_000] != Run(2, 200_000).body()[:199_000]


def test_the_install_size_covers_the_requirements():
    assert peers.installed_megabytes() > 20


@pytest.mark.parametrize("figures", [{"steps": 0, "faults": {}}, {"steps": 5, "faults": {"run died": 1}}])
def test_a_proxy_that_served_no_whole_run_gives_no_figure(figures):
    with pytest.raises(RuntimeError, match="did not serve every step"):
        peers.cpu_in(figures | {"cpu_ms": 70}, ["peer"])

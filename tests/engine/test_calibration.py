import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.engine.guard.calibration import Calibration


def after(*reports, trusted=True):
    calibration = Calibration()
    for estimated, actual in reports:
        calibration = calibration.with_report(estimated, actual, trusted)
    return calibration


def test_a_model_that_is_not_known_gets_a_wide_margin():
    calibration = Calibration()
    assert (calibration.expected(5000), calibration.largest_estimate(10_000)) == (5000, 8000)


@given(st.floats(0.7, 2.5), st.integers(2000, 100_000))
def test_one_trusted_report_narrows_the_margin_to_a_few_percent(ratio, estimated):
    calibration = after((estimated, round(estimated * ratio)))
    assert calibration.expected(10_000) == pytest.approx(10_000 * ratio, rel=0.01)
    assert 0.95 * 32_000 < calibration.largest_estimate(32_000) * ratio < 0.98 * 32_000


def test_capacity_follows_the_worst_recent_report_and_recovers():
    assert after((5000, 7500), (5000, 5000)).largest_estimate(7500) < 5000
    assert after((5000, 7500), *[(5000, 5000)] * 8).largest_estimate(7500) > 7000


def test_a_count_that_may_be_truncated_can_only_make_us_more_careful():
    low, high = after((8000, 4096), (4000, 4096), trusted=False), after((4000, 6000), trusted=False)
    assert low.largest_estimate(10_000) == 8000
    assert low.expected(8000) >= 8000
    assert high.expected(4000) == 6000
    assert high.largest_estimate(6000) < 4000


@pytest.mark.parametrize("report", [(5000, 0), (5000, 12), (5000, 10**9), (0, 50), (5000, -1)])
def test_absurd_reports_are_ignored(report):
    calibration = after(report)
    assert (calibration.expected(5000), calibration.largest_estimate(10_000)) == (5000, 8000)


def test_a_templates_fixed_text_is_added_and_not_multiplied():
    calibration = after((10, 60))
    assert [calibration.expected(size) for size in (10, 10_000)] == [60, 10_050]
    assert calibration.largest_estimate(10_000) == 7960
    assert calibration.largest_estimate(20) == 0


def test_only_a_change_that_moves_the_guard_is_material():
    known = after((5000, 6000))
    assert known.differs_from(Calibration())
    assert not known.with_report(6000, 7190, True).differs_from(known)
    assert known.with_report(6000, 7500, True).differs_from(known)
    assert [after((10, actual)).differs_from(Calibration()) for actual in (15, 60)] == [False, True]

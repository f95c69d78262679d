from threading import Event

import pytest

from trimtab.conversation import pacing
from trimtab.conversation.pacing import HEAD_START_SECONDS, MAX_SLOWDOWN, give_way, paced


class Clocks:
    """A thread beside others, which use half of a core while the wall clock is within `busy`."""

    def __init__(self, busy):
        self.busy, self.wall, self.own, self.others = busy, 0.0, 0.0, 0.0
        self.perf_counter = lambda: self.wall
        self.thread_time = lambda: self.own
        self.process_time = lambda: self.own + self.others

    def sleep(self, seconds):
        self.others += seconds / 2 * (self.busy[0] <= self.wall < self.busy[1])
        self.wall += seconds

    def work(self, seconds):
        while self.own < seconds:
            self.own += 0.001
            self.sleep(0.001)
            give_way()
        return self.wall - self.own


@pytest.mark.parametrize(
    ("seconds", "busy", "waited"),
    [
        (1, (0, 0), 0),
        (0.9 * HEAD_START_SECONDS, (0, 99), 0),
        (1, (0.5, 0.6), 0.1),
        (1, (0, 99), MAX_SLOWDOWN - 1),
    ],
    ids=["alone", "short", "a burst", "never starved"],
)
def test_long_work_waits_while_others_run(monkeypatch, seconds, busy, waited):
    monkeypatch.setattr(pacing, "time", clocks := Clocks(busy))
    assert paced(lambda: clocks.work(seconds), Event()) == pytest.approx(waited, rel=0.05, abs=1e-9)


def test_the_event_loop_itself_never_waits(monkeypatch):
    monkeypatch.setattr(pacing, "time", clocks := Clocks((0, 99)))
    paced(lambda: None, Event())
    assert clocks.work(1) == pytest.approx(0, abs=1e-9)

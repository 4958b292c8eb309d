import pytest

from instrument.acquisition import schedule


def test_scheduler_skips_overdue_slots_without_drift(monkeypatch):
    now = [100.0]

    def advance_clock(seconds, cancel):
        now[0] += max(seconds, 0)

    monkeypatch.setattr(schedule, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(schedule, "sleep_or_cancel", advance_clock)
    scheduler, starts = schedule.IntervalScheduler(10), []
    for duration_s in (3, 7, 12, 1, 37, 3, 3):
        scheduler.wait_for_slot(None)
        starts.append(now[0] - 100)
        now[0] += duration_s
    assert starts == pytest.approx([0, 10, 20, 32, 40, 80, 90])
    assert scheduler.skipped_count == 3

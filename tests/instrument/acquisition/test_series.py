import errno
import os
import shutil
import stat
import time
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from instrument import storage
from instrument.acquisition import disk_space
from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.acquisition.write_queue import WriteQueue
from instrument.errors import CancelledError, DeviceError
from instrument.simulator import scenes
from instrument.storage import DiskFullError
from instrument.workflows.capture import record
from instrument.workflows.info import summarize_recording
from tests.support.rigs import DirectRig

PLAN = ShotPlan(design="complementary")


def record_with_hook(rig, directory, series, shot_index=None, action=None, cancel=None):
    """Record, calling `action` after shot `shot_index`. Return the result and saved numbers."""
    saved = []
    observer = Observer(
        on_shot=lambda index, shot: index[:2] == shot_index and action(),
        on_saved=lambda number, measurement: saved.append(number),
    )
    return record(rig, rig.calibration, directory, PLAN, series, observer, cancel), saved


def test_measurement_is_reported_only_once_it_is_synced(tmp_path, monkeypatch):
    rig, synced, observed = DirectRig(), set(), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))

    def on_saved(number, measurement):
        observed.append([p.stat().st_ino in synced for p in tmp_path.rglob(f"{number:06d}-*.npz")])

    record(rig, rig.calibration, tmp_path, PLAN, SeriesPlan(3), Observer(on_saved=on_saved))
    assert observed == [[True, True]] * 3


def test_cancelling_keeps_the_finished_shots(tmp_path):
    cancel = Event()
    result, saved = record_with_hook(
        DirectRig(), tmp_path, SeriesPlan(9), (3, 1), cancel.set, cancel
    )
    summary = summarize_recording(tmp_path)
    assert isinstance(result.error, CancelledError)
    assert (saved, summary["measurements"], summary["incomplete"]) == ([1, 2], 2, [3])
    assert (summary["ended"], summary["damaged"]) == ("Stopped on request.", [])


def test_cancel_interrupts_the_interval(tmp_path):
    cancel = Event()
    _, saved = record_with_hook(
        DirectRig(), tmp_path, SeriesPlan(2, 3600), (1, 2), cancel.set, cancel
    )
    assert saved == [1]


def test_series_that_cannot_fit_does_not_start(tmp_path, monkeypatch):
    free = SimpleNamespace(free=disk_space.RESERVE_BYTES + 1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: free)
    with pytest.raises(DiskFullError, match=r"100 measurements need 6 MB.*space for 15"):
        record_with_hook(DirectRig(), tmp_path / "r", SeriesPlan(100))
    assert not (tmp_path / "r").exists()


def test_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    def get_disk_usage(path):
        return SimpleNamespace(free=0 if any(tmp_path.rglob("000002-2of2.npz")) else 10**10)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    result, saved = record_with_hook(DirectRig(), tmp_path, SeriesPlan(50))
    summary = summarize_recording(tmp_path)
    assert isinstance(result.error, DiskFullError)
    assert (saved, summary["measurements"], summary["incomplete"]) == ([1, 2], 2, [])
    assert "almost full" in summary["ended"]


def test_disk_that_fills_in_mid_write_loses_nothing_reported(tmp_path, monkeypatch):
    def sync_until_full(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.ENOSPC, "No space left on device")

    def wait_for_first_shot():
        while not any(tmp_path.rglob("000003-1of2.npz")):
            time.sleep(0.001)
        monkeypatch.setattr(os, "fsync", sync_until_full)

    result, saved = record_with_hook(
        DirectRig(), tmp_path, SeriesPlan(50), (3, 1), wait_for_first_shot
    )
    summary = summarize_recording(tmp_path)
    assert isinstance(result.error, DiskFullError)
    assert (saved, summary["measurements"], summary["incomplete"]) == ([1, 2], 2, [3])
    assert (summary["damaged"], list(tmp_path.rglob(".partial*"))) == ([], [])


@pytest.mark.parametrize(("reconnect_timeout_s", "saved"), [(600, [1, 3, 4]), (0, [1])])
def test_series_reconnects_until_timeout(tmp_path, reconnect_timeout_s, saved):
    rig = DirectRig()
    grab, failures = rig.camera.grab, iter([True, True, False])

    def raise_unplugged():
        raise DeviceError("The camera is unplugged.")

    def reconnect():
        if next(failures):
            raise_unplugged()
        rig.camera.grab = grab

    rig.reconnect = reconnect
    series = SeriesPlan(3, reconnect_timeout_s=reconnect_timeout_s)
    result, reported = record_with_hook(
        rig, tmp_path, series, (2, 1), lambda: setattr(rig.camera, "grab", raise_unplugged)
    )
    summary = summarize_recording(tmp_path)
    assert (reported, summary["incomplete"]) == (saved, [2])
    assert [gap["cause"] for gap in summary["gaps"]] == ["The camera is unplugged."]
    assert (result.error is None) == (reconnect_timeout_s > 0)


def test_frames_that_show_no_known_mask_are_kept_but_not_counted(tmp_path):
    rig = DirectRig()
    rig.bench.scene = scenes.create_white_tile()

    def freeze_on_blank():
        rig.bench.show(rig.bench.pattern | True)
        rig.bench.stuck = True

    result, saved = record_with_hook(rig, tmp_path / "late", SeriesPlan(2), (1, 2), freeze_on_blank)
    summary = summarize_recording(tmp_path / "late")
    assert (saved, result.unconfirmed_count, result.error) == ([1], 1, None)
    assert (summary["measurements"], summary["unconfirmed"]) == (1, [2])

    result, saved = record_with_hook(rig, tmp_path / "from the start", SeriesPlan(1000))
    assert (saved, result.unconfirmed_count) == ([], 1)
    assert "do not show their masks" in str(result.error)


def test_write_queue_blocks_when_full_and_drops_nothing():
    release, written = Event(), []
    with WriteQueue() as queue:
        queue.submit_write(release.wait)
        producer = Thread(
            target=lambda: [queue.submit_write(lambda: written.append(1)) for _ in range(30)]
        )
        producer.start()
        producer.join(0.1)
        blocked = producer.is_alive()
        release.set()
        producer.join()
    assert (blocked, len(written)) == (True, 30)


@pytest.mark.skipif(os.name == "nt", reason="Windows refuses to rename the directory")
def test_series_follows_a_renamed_directory(tmp_path):
    old_path, new_path = tmp_path / "night", tmp_path / "leaf 7"
    result, saved = record_with_hook(
        DirectRig(), old_path, SeriesPlan(6), (3, 1), lambda: old_path.rename(new_path)
    )
    summary = summarize_recording(new_path)
    assert (result.error, result.folder, old_path.exists()) == (None, new_path.resolve(), False)
    assert (len(saved), summary["measurements"], summary["damaged"]) == (6, 6, [])
    assert (summary["ended"], summary["writer"]) == ("Finished.", None)


@pytest.mark.skipif(os.name == "nt", reason="Windows refuses to delete the directory")
def test_series_stops_when_its_directory_is_deleted(tmp_path):
    directory, rig = tmp_path / "night", DirectRig()
    observer = Observer(on_start=lambda setup: shutil.rmtree(directory))
    result = record(rig, rig.calibration, directory, PLAN, SeriesPlan(6), observer)
    assert (result.saved_count, directory.exists()) == (0, False)
    assert "was deleted" in str(result.error)


def block_rename(monkeypatch, name, failure_count):
    rename, failures = Path.replace, iter(range(failure_count))

    def rename_unless_blocked(source, target):
        if target.name == name and next(failures, None) is not None:
            raise PermissionError(errno.EACCES, "The file is used by another process")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_unless_blocked)
    monkeypatch.setattr(storage, "RENAME_RETRY_DELAYS_S", (0,) * 5)


def test_transient_rename_failure_loses_no_shot(tmp_path, monkeypatch):
    block_rename(monkeypatch, "000002-1of2.npz", failure_count=3)
    result, saved = record_with_hook(DirectRig(), tmp_path, SeriesPlan(3))
    assert (result.error, saved, summarize_recording(tmp_path)["damaged"]) == (None, [1, 2, 3], [])


def test_permanent_rename_failure_keeps_the_shot_under_its_temporary_name(tmp_path, monkeypatch):
    block_rename(monkeypatch, "000002-2of2.npz", failure_count=100)
    result, saved = record_with_hook(DirectRig(), tmp_path, SeriesPlan(3))
    [temporary_path] = tmp_path.rglob(".partial-*")
    assert saved == [1] and temporary_path.name in str(result.error)
    temporary_path.rename(temporary_path.with_name("000002-2of2.npz"))
    assert summarize_recording(tmp_path)["measurements"] == 2


def test_os_error_is_returned_and_ends_the_recording(tmp_path):
    def raise_os_error():
        raise OSError(errno.EIO, "Input/output error")

    result, _ = record_with_hook(DirectRig(), tmp_path, SeriesPlan(3), (2, 1), raise_os_error)
    assert "Input/output error" in str(result.error)
    assert summarize_recording(tmp_path)["ended"] == str(result.error)


def test_unexpected_exception_propagates_after_the_end_event(tmp_path):
    with pytest.raises(ZeroDivisionError):
        record_with_hook(DirectRig(), tmp_path, SeriesPlan(3), (2, 1), lambda: 1 / 0)
    assert "ZeroDivisionError" in summarize_recording(tmp_path)["ended"]

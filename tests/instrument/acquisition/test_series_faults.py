"""Faults in mid-series, behind the real camera and serial drivers."""

import numpy as np
import pytest

from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.recording import Recording
from instrument.rig import find_rig, open_rig
from instrument.workflows.capture import record, rig_calibration
from instrument.workflows.info import summarize_recording
from tests.support.rigs import write_rig_file


def stick_for_one_frame(rig):
    def show(pattern):
        del rig.bench.show

    rig.bench.show = show


def fail_every_buffer(camera):
    """Until the camera is opened again."""
    trigger = camera._execute_trigger

    def trigger_failed_grab():
        camera.fail_grabs(1)
        trigger()

    camera._execute_trigger = trigger_failed_grab


FAULTS = {
    "camera unplugged": lambda rig: rig.camera.unplug(),
    "port closed": lambda rig: rig.simulator.station.drop_link(),
    "a failed buffer": lambda rig: rig.camera.fail_grabs(1),
    "many failed buffers": lambda rig: fail_every_buffer(rig.camera),
    "garbled request": lambda rig: setattr(rig.simulator.station, "garbled_requests", 1),
    "garbled reply": lambda rig: setattr(rig.simulator.station, "garbled_replies", 1),
    "one stale frame": stick_for_one_frame,
    "stuck": lambda rig: setattr(rig.bench, "stuck", True),
}


@pytest.mark.parametrize(
    ("fault", "saved", "gap", "stop"),
    [
        ("camera unplugged", 3, "unplugged", None),
        ("port closed", 3, "was lost", None),
        ("a failed buffer", 3, None, None),
        ("many failed buffers", 3, "frames in a row were lost", None),
        ("garbled request", 3, None, None),
        ("garbled reply", 3, None, None),
        ("one stale frame", 3, None, None),
        ("stuck", 1, "still sees the old one", "still sees the old one"),
    ],
)
def test_no_frame_is_paired_with_the_wrong_mask(tmp_path, fault, saved, gap, stop):
    config, directory = find_rig(write_rig_file(tmp_path)), tmp_path / "series"
    with open_rig(config) as rig:
        observer = Observer(on_shot=lambda index, shot: index[:2] == (2, 1) and FAULTS[fault](rig))
        plan = ShotPlan(design="random")
        result = record(rig, rig_calibration(config), directory, plan, SeriesPlan(3), observer)
        bench = rig.bench

    summary, recording = summarize_recording(directory), Recording(directory)
    assert (result.saved_count, summary["measurements"], summary["damaged"]) == (saved, saved, [])
    assert gap in summary["gaps"][0]["cause"] if gap else not summary["gaps"]
    assert stop in summary["ended"] if stop else result.error is None
    for index in (index for indices in recording.shot_indices.values() for index in indices):
        shot = recording.read_shot(index)
        details = (
            np.diff(image, axis=0).ravel()
            for image in (shot.frame * 1.0, bench.compute_irradiance(shot.pattern))
        )
        assert np.corrcoef(*details)[0, 1] > 0.9

import json
import os
import zlib
from dataclasses import replace

import numpy as np
import pytest

from instrument.locking import InUseError
from instrument.recording import Recording, RecordingError, RecordingWriter
from instrument.recording.checksum import encode_record
from instrument.recording.layout import ShotIndex
from instrument.recording.verification import verify_recording
from tests.support.recordings import SETUP, create_shot, write_recording


def test_reads_back_what_was_written(tmp_path):
    setup = SETUP.model_copy(update={"sample": '=1+1 "µ"\n}', "notes": "<b>{x}</b>"})
    recording = Recording(write_recording(tmp_path / "r", setup=setup))
    assert recording.numbers == [1, 2, 3]
    assert recording.read_attachment("calibration.json") == b"some calibration"
    measurement = recording.read_measurement(2)
    assert measurement.setup == setup
    for shot_number, shot in enumerate(measurement.shots, start=1):
        expected = create_shot(2, shot_number)
        np.testing.assert_array_equal(shot.frame, expected.frame, strict=True)
        np.testing.assert_array_equal(shot.pattern, expected.pattern, strict=True)
        assert (shot.exposure_us, shot.gain_db, shot.time_utc) == (5000, 1.5, expected.time_utc)


def test_is_readable_as_the_manual_describes(tmp_path):
    directory = write_recording(tmp_path / "r")
    path = directory / "shots" / "000" / "000003-2of2.npz"
    content = path.read_bytes()
    assert zlib.crc32(content[:-8]) == int(content[-8:], 16)
    with np.load(path) as shot:
        assert json.loads(shot["shot.json"])["exposure_us"] == 5000
        np.testing.assert_array_equal(shot["frame"], create_shot(3, 2).frame)
        pattern = np.unpackbits(shot["pattern"], axis=1)[:, :13]
        np.testing.assert_array_equal(pattern, create_shot(3, 2).pattern)
    content = (directory / "manifest.json").read_bytes()
    assert zlib.crc32(content[:-12]) == int(json.loads(content)["crc32"], 16)


def test_keeps_a_mean_frame_and_a_fixed_mask(tmp_path):
    fixed = replace(SETUP.aperture, programmable=False)
    mean = np.full(SETUP.camera.shape, 7.25, np.float32)
    with RecordingWriter(tmp_path, SETUP.model_copy(update={"aperture": fixed}), {}) as writer:
        shot = replace(create_shot(1, 1), frame=mean, pattern=None, averaged=4)
        writer.write_shot(ShotIndex(1, 1, 1), shot)
    [shot] = Recording(tmp_path).read_measurement(1).shots
    np.testing.assert_array_equal(shot.frame, mean, strict=True)
    assert (shot.pattern, shot.averaged) == (None, 4)
    assert Recording(tmp_path).read_attachment("calibration.json") is None


def test_can_be_read_while_it_grows_but_not_recorded_into(tmp_path):
    with RecordingWriter(tmp_path, SETUP, {}) as writer:
        for index in [(1, 1, 2), (1, 2, 2), (2, 1, 2)]:
            writer.write_shot(ShotIndex(*index), create_shot(*index[:2]))
        recording = Recording(tmp_path)
        report = verify_recording(recording)
        assert (report.complete, report.incomplete, report.damage) == ([1], [2], [])
        assert f"process {os.getpid()} " in recording.lock_owner
        with pytest.raises(RecordingError, match="only 1 of its 2 shots"):
            recording.read_measurement(2)
        with pytest.raises(InUseError, match=f"being recorded by process {os.getpid()} "):
            RecordingWriter(tmp_path, SETUP, {})
    assert Recording(tmp_path).lock_owner is None


def test_writer_rejects_occupied_path(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(RecordingError, match="not empty"):
        RecordingWriter(tmp_path, SETUP, {})
    with pytest.raises(RecordingError, match="is a file"):
        RecordingWriter(tmp_path / "thesis.txt", SETUP, {})
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_later_format_asks_for_an_upgrade(tmp_path):
    manifest = Recording(write_recording(tmp_path)).manifest.model_copy(update={"version": 3})
    (tmp_path / "manifest.json").write_bytes(encode_record(manifest))
    with pytest.raises(RecordingError, match=r"format 3.*Upgrade"):
        Recording(tmp_path)

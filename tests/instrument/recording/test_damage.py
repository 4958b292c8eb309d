import io
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from instrument.recording import DamagedFileError, Recording
from instrument.recording.checksum import compute_checksum, encode_record
from instrument.recording.layout import ShotIndex
from instrument.recording.verification import verify_recording
from tests.support.recordings import write_recording


@pytest.fixture(scope="module")
def intact_directory(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("intact_directory")).resolve()


@pytest.fixture
def directory(intact_directory, tmp_path):
    return shutil.copytree(intact_directory, tmp_path / "copy").resolve()


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(st.data(), st.booleans())
def test_corruption_is_reported_and_affects_one_measurement(intact_directory, data, is_truncated):
    path = data.draw(
        st.sampled_from(
            sorted([*intact_directory.rglob("*.npz"), *intact_directory.rglob("*.json")])
        )
    )
    original = path.read_bytes()
    offset, bit = data.draw(st.integers(0, len(original) - 1)), data.draw(st.integers(0, 7))
    flipped = original[:offset] + bytes([original[offset] ^ 1 << bit]) + original[offset + 1 :]
    path.write_bytes(original[:offset] if is_truncated else flipped)
    try:
        recording = Recording(intact_directory)
        report = verify_recording(recording)
        assert [damage.path for damage in report.damage] == [path]
        assert report.complete == [n for n in (1, 2, 3) if not path.name.startswith(f"{n:06d}-")]
        assert recording.read_attachment("calibration.json") == b"some calibration"
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize(
    ("deleted_glob", "expected_message", "complete"),
    [
        ("000002-1of2.npz", "000002-1of2.npz", [1, 3]),
        ("000002-*", "measurement 2 are missing", [1, 3]),
        ("000002-2of2.npz", "1 of its 6 files", [1, 3]),
        ("000003-*", "2 of its 6 files", [1, 2]),
    ],
)
def test_deleted_shots_are_reported(directory, deleted_glob, expected_message, complete):
    for path in list(directory.rglob(deleted_glob)):
        path.unlink()
    report = verify_recording(Recording(directory))
    [damage] = report.damage
    assert expected_message in str(damage)
    assert report.complete == complete


def test_misplaced_shot_file_is_damage(directory, tmp_path):
    other = write_recording(tmp_path / "other", measurements=5)
    for shot in (1, 2):
        shutil.copy(
            ShotIndex(1, shot, 2).get_path(directory), ShotIndex(4, shot, 2).get_path(directory)
        )
        shutil.copy(
            ShotIndex(5, shot, 2).get_path(other), ShotIndex(5, shot, 2).get_path(directory)
        )
    report = verify_recording(Recording(directory))
    assert report.complete == [1, 2, 3]
    assert "holds shot 1 of measurement 1" in report.damage[0].problem
    assert "another recording" in report.damage[-1].problem


def test_oversized_header_is_rejected_before_allocation(directory):
    path, buffer = ShotIndex(1, 1, 2).get_path(directory), io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
        new.writestr("shot.json", old.read("shot.json"))
        with new.open("frame.npy", "w") as member:
            header = {"descr": "<u2", "fortran_order": False, "shape": (10**6, 10**6)}
            np.lib.format.write_array_header_1_0(member, header)
        new.comment = bytes(8)
    path.write_bytes(buffer.getvalue()[:-8] + compute_checksum(buffer.getvalue()[:-8]))
    with pytest.raises(DamagedFileError, match=r"declares \(1000000, 1000000\)"):
        Recording(directory).read_measurement(1)


def test_file_too_large_for_its_frame_is_not_read(directory):
    with ShotIndex(1, 1, 2).get_path(directory).open("r+b") as file:
        file.truncate(2_000_000)
    with pytest.raises(DamagedFileError, match="larger than the limit"):
        Recording(directory).read_measurement(1)


def test_manifest_cannot_name_a_file_outside(directory):
    manifest = Recording(directory).manifest.model_copy(update={"attachments": {"../other": "0"}})
    for path in directory.rglob("manifest.json"):
        path.write_bytes(encode_record(manifest))
    with pytest.raises(DamagedFileError, match="attachments"):
        Recording(directory)

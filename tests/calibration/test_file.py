import hashlib
import json
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibration import Calibration, CalibrationError, store
from calibration.encoding import MAX_FILE_BYTES

FIXTURES = Path(__file__).parent / "fixtures"
ALIGNED_FILE = store.get_shipped_path("aligned").read_bytes()


def edit_with_valid_checksum(edit):
    """Return a file whose body `edit` has changed, with its id computed as documented."""
    document = json.loads(ALIGNED_FILE)
    edit(document["body"])
    canonical = json.dumps(document["body"], sort_keys=True, separators=(",", ":"))
    document["id"] = hashlib.sha256(canonical.encode()).hexdigest()[:12]
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("name", "checksum", "side", "frame", "mask"),
    [
        ("crooked", "8cb2aa72b5bc", 96, [156.323, 284.115, 368.279], [0.2169, 0.3591, 0.3321]),
        ("fixed", "cdf797f4cca5", 80, [227.375, 357.292, 430.539], [0.7423, 0.2126, 0.2651]),
    ],
)
def test_format_1_gives_same_frames_and_masks(name, checksum, side, frame, mask):
    """The fixtures were written by the first release and must never be regenerated."""
    calibration = Calibration.load(FIXTURES / f"format-1-{name}.json")
    assert (calibration.id, calibration.cube_shape) == (checksum, (side, side, 28))
    assert calibration.wavelengths_nm[[1, 13]] == pytest.approx([454.328, 519.065], abs=0.005)
    y, x = np.indices(calibration.camera.shape)
    raw = (500 + 7 * y + 5 * x + 300 * np.sin(y / 2) * np.cos(x / 3)).astype(np.uint16)
    assert calibration.rectify(raw, 2000, 6)[[3, 40, 70], [5, 60, 120]] == pytest.approx(
        frame, 1e-4
    )
    pattern = None
    if calibration.aperture.programmable:
        pattern = calibration.pattern_for(np.indices(calibration.cell_shape).prod(axis=0) % 3 == 1)
    predicted = calibration.predict_mask(pattern)
    assert predicted[[3, 40, 70], [5, 33, 71]] == pytest.approx(mask, abs=1e-3)
    assert [step.verdict for step in calibration.steps] == ["pass"] * 8


def test_loaded_bytes_are_preserved_and_modification_changes_id():
    data = (FIXTURES / "format-1-crooked.json").read_bytes()
    calibration = Calibration.from_bytes(data)
    assert calibration.to_bytes() == data
    modified = Calibration.from_bytes(replace(calibration, settle_s=0.25).to_bytes())
    assert modified.settle_s == 0.25
    assert modified.id != calibration.id
    assert np.array_equal(modified.dark.offset, calibration.dark.offset)


def test_crlf_and_bom_do_not_change_id():
    resaved = b"\xef\xbb\xbf" + ALIGNED_FILE.replace(b"\n", b"\r\n")
    assert Calibration.from_bytes(resaved).id == Calibration.from_bytes(ALIGNED_FILE).id


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "truncated"),
        (ALIGNED_FILE[:900], "truncated"),
        (b"[1]", "not a calibration"),
        (ALIGNED_FILE.replace(b'"version": 1', b'"version": 2'), "format 2.*Upgrade"),
        (ALIGNED_FILE.replace(b'"leakage": 0.01', b'"leakage": 0.02'), "edited or damaged"),
        (edit_with_valid_checksum(lambda body: body.pop("grid")), "invalid at grid"),
        (
            edit_with_valid_checksum(lambda body: body.update(settle_s=float("nan"))),
            "invalid at settle_s",
        ),
        (
            edit_with_valid_checksum(lambda body: body["grid"].update(shape=[16000, 16000])),
            "larger than the sensor",
        ),
        (
            edit_with_valid_checksum(lambda body: body["dark"]["offset"].update(shape=[10**6] * 2)),
            "over the limit",
        ),
        (
            edit_with_valid_checksum(lambda body: body["dark"]["offset"].update(dtype="|O")),
            "dark.offset",
        ),
        (
            edit_with_valid_checksum(lambda body: body["dark"]["offset"].update(shape=[2, 2])),
            "dark.offset",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_with_cause(data, expected_message):
    with pytest.raises(CalibrationError, match=expected_message):
        Calibration.from_bytes(data)


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("created_utc", "1970-01-01T00:0Z", "isoformat"),
        ("created_utc", "1970-01-01T00:00", "time zone"),
        ("grid.step", 6, "wavelength"),
        ("grid.shape", [2, 48], "at least 4"),
        ("grid.first_shift_px", -346634109611, "wavelength"),
        ("grid.origin", [4000, 0], "flat_to_sensor"),
        ("geometry.curve.coefficients", [-70, 21], "increasing"),
        ("geometry.flat_to_mirror.centre", [270, 0], "outside the device"),
        (
            "geometry.flat_to_mirror.coefficients",
            [[[0, 0], [1, 0]], [[0, 1], [0, 2e123]]],
            "mirror",
        ),
        ("geometry.flat_to_mirror.coefficients", [[[9, 0], [0, 0]], [[0, 1], [0, 0]]], "scale"),
        ("mask.blur_variance.coefficients", [[[3e18]]], "blur_variance"),
        ("mask.extra_blur", [[500, 1e12]], "blur_variance"),
        ("mask.falloff.coefficients", [[[0] * 40] * 40], "degree"),
    ],
)
def test_implausible_value_is_rejected_on_load(key, value, expected_message):
    def set_value(body):
        *parents, name = key.split(".")
        reduce(dict.get, parents, body)[name] = value

    with pytest.raises(CalibrationError, match=expected_message):
        Calibration.from_bytes(edit_with_valid_checksum(set_value))


@given(st.integers(0, len(ALIGNED_FILE) - 1), st.binary(max_size=3))
def test_corruption_is_rejected_or_has_no_effect(index, replacement):
    try:
        calibration = Calibration.from_bytes(
            ALIGNED_FILE[:index] + replacement + ALIGNED_FILE[index + 1 :]
        )
    except CalibrationError:
        return
    assert replace(calibration).id == replace(Calibration.from_bytes(ALIGNED_FILE)).id


def test_missing_or_oversized_file_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(CalibrationError, match="Cannot read"):
        Calibration.load(tmp_path / "none.json")
    monkeypatch.setattr(store, "MAX_FILE_BYTES", MAX_FILE_BYTES >> 20)
    with pytest.raises(CalibrationError, match="too large"):
        Calibration.load(store.get_shipped_path("aligned"))


def test_latest_path_has_highest_number(tmp_path):
    assert store.find_latest_path(tmp_path / "absent") is None
    for name in ("calibration-9999.json", "calibration-10000.json", "calibration-0002 copy.json"):
        (tmp_path / name).touch()
    assert store.find_latest_path(tmp_path).name == "calibration-10000.json"
    assert store.get_next_path(tmp_path).name == "calibration-10001.json"

import sys
from contextlib import closing

import numpy as np
import pytest

from instrument.devices.alp import aperture as aperture_module
from instrument.devices.alp.driver import AlpSettings, open_alp
from instrument.devices.contract import ApertureContract
from instrument.errors import DeviceError
from instrument.rig import find_rig
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectCamera
from instrument.workflows.calibrate import CalibrationRun
from instrument.workflows.operators import SIMULATED_OPTIONS
from tests.support.apertures import generate_patterns
from tests.support.calibrating import run_pending_steps
from tests.support.cli import run_cli
from tests.support.fake_alp import MEMORY_FULL, FakeAlpLibrary, install_alp_library
from tests.support.fake_camera import attach_cameras

SETTINGS = AlpSettings(library_directory="vendor")


@pytest.fixture
def library(monkeypatch):
    return install_alp_library(monkeypatch, FakeAlpLibrary(memory_pictures=5))


@pytest.fixture
def aperture(library):
    with closing(open_alp(SETTINGS)) as aperture:
        yield aperture


class TestAlpContract(ApertureContract):
    @pytest.fixture
    def shown(self, library):
        return lambda: library.displayed


def test_preloaded_patterns_are_uploaded_once(aperture, library):
    patterns = generate_patterns(4, library.shape)
    aperture.preload(patterns)
    for pattern in patterns * 3:
        aperture.show(pattern)
    assert library.upload_count == 4


def test_more_patterns_than_memory_evict_the_oldest(aperture, library):
    patterns = generate_patterns(12, library.shape)
    aperture.show(patterns[-1])
    aperture.preload(patterns)
    aperture.preload(patterns[5:])
    assert np.array_equal(library.displayed, patterns[-1])
    for pattern in patterns:
        aperture.show(np.asfortranarray(pattern))
        assert np.array_equal(library.displayed, pattern)
    assert len(library.sequences) == 5


def test_close_parks_mirrors_frees_board_and_prints_nothing(library, capsys):
    with closing(open_alp(SETTINGS)) as aperture:
        assert (aperture.info.serial, aperture.info.shape) == ("13101", library.shape)
        aperture.show(np.ones(library.shape, bool))
    assert library.is_floating and not library.is_allocated
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("function", "code", "expected_message"),
    [
        ("AlpSeqAlloc", MEMORY_FULL, "memory is not available"),
        ("AlpSeqPut", 1011, "Communication error"),
        ("AlpProjStartCont", 1021, "Return code 1021"),
    ],
)
def test_return_code_raises_and_next_call_succeeds(
    aperture, library, function, code, expected_message
):
    (pattern,) = generate_patterns(1, library.shape)
    library.injected_faults[function] = code
    with pytest.raises(DeviceError, match=expected_message):
        aperture.show(pattern)
    aperture.show(pattern)
    assert np.array_equal(library.displayed, pattern) and len(library.sequences) == 1


def test_projection_that_never_starts_raises(aperture, library, monkeypatch):
    monkeypatch.setattr(aperture_module, "START_TIMEOUT_S", 0.01)
    library.start_latency_calls = 10**9
    with pytest.raises(DeviceError, match="did not start"):
        aperture.show(np.ones(library.shape, bool))


def test_unplugged_board_raises_and_can_be_reopened(aperture, library):
    pattern = np.ones(library.shape, bool)
    aperture.show(pattern)
    library.unplug_board()
    with pytest.raises(DeviceError, match="has been removed"):
        aperture.show(pattern)
    aperture.close()
    library.is_plugged_in = True
    with closing(open_alp(SETTINGS)) as reopened:
        reopened.show(pattern)
        assert library.displayed.all()


def test_open_errors_name_the_cause(aperture, library):
    with pytest.raises(DeviceError, match="already allocated"):
        open_alp(SETTINGS)
    assert library.is_allocated
    aperture.close()
    with pytest.raises(DeviceError, match="not been found"):
        open_alp(SETTINGS.model_copy(update={"serial": 5}))
    library.dmd_type = 255
    with pytest.raises(DeviceError, match="detects no DMD"):
        open_alp(SETTINGS)
    assert not library.is_allocated


def test_missing_library_or_package_names_the_remedy(tmp_path, monkeypatch):
    with pytest.raises(DeviceError, match=r"ALP 4\.3 library cannot be loaded.*library_directory"):
        open_alp(AlpSettings(library_directory=tmp_path))
    monkeypatch.setitem(sys.modules, "ALP4", None)
    with pytest.raises(DeviceError, match=r"cassi-instrument\[alp\]"):
        open_alp(SETTINGS)


def test_init_and_doctor_offer_the_driver(library, monkeypatch):
    attach_cameras(monkeypatch, "1")
    monkeypatch.setattr("instrument.system.probe_qt_failure", lambda: None)
    monkeypatch.setattr("gui.projector.driver._WindowProcess", pytest.fail)
    assert run_cli("init", "--aperture", "alp", "--set", "aperture.version=4.2").status == 0
    assert find_rig().aperture.settings.version == "4.2"
    findings = {item["subject"]: item for item in run_cli("doctor", "--json").json["findings"]}
    assert findings["ALP library"]["status"] == "ok"
    assert "ViALUX ALP" in findings["Aperture"]["detail"]


def test_simulated_bench_calibrates_through_the_driver(tmp_path, monkeypatch):
    bench = Bench.from_preset("crooked", sensor_shape=(104, 168), mirror_shape=(200, 224))
    install_alp_library(monkeypatch, FakeAlpLibrary((200, 224), bench.show))
    with closing(open_alp(SETTINGS)) as aperture:
        run = CalibrationRun(DirectCamera(bench), aperture, tmp_path, SIMULATED_OPTIONS)
        assert [report.verdict for report in run_pending_steps(run, bench)] == ["pass"] * 8

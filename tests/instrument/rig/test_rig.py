import os

import numpy as np
import pytest

from instrument.devices.serial.server import ApertureServer
from instrument.errors import DeviceError
from instrument.locking import InUseError
from instrument.rig import find_rig, open_rig
from tests.support.apertures import MemoryDisplay, serve_rig_file
from tests.support.cli import run_cli
from tests.support.fake_camera import attach_cameras


@pytest.fixture
def real_config(tmp_path):
    with serve_rig_file(tmp_path, ApertureServer(MemoryDisplay()).handle_bytes) as path:
        yield find_rig(path)


def test_a_simulated_rig_reconnects_to_the_same_bench():
    with open_rig(find_rig("simulated")) as rig:
        bench, pattern = rig.bench, np.ones(rig.aperture.info.shape, bool)
        rig.camera.unplug()
        rig.simulator.station.drop_link()
        rig.reconnect()
        rig.aperture.show(pattern)
        assert rig.bench is bench and bench.pattern.all()
        assert rig.camera.grab().shape == bench.sensor.shape
    rig.close()
    assert not bench.pattern.any()


def test_second_open_names_lock_owner(real_config, monkeypatch):
    attach_cameras(monkeypatch, "1")
    with (
        open_rig(real_config),
        pytest.raises(InUseError, match=f"rig bench .* process {os.getpid()}"),
    ):
        open_rig(real_config)
    open_rig(real_config).close()


def test_the_camera_is_released_on_every_exit(real_config, monkeypatch):
    camera = attach_cameras(monkeypatch, "1").cameras["1"]
    with pytest.raises(KeyboardInterrupt), open_rig(real_config):
        assert camera.is_open
        raise KeyboardInterrupt
    assert not camera.is_open
    real_config.path.write_text("[camera]\n[aperture]\nport = 'absent'", encoding="utf-8")
    with pytest.raises(DeviceError, match="Cannot open port"):
        open_rig(find_rig(real_config.path))
    assert not camera.is_open


def test_reconnect_requires_same_camera(real_config, monkeypatch):
    attach_cameras(monkeypatch, "1")
    with open_rig(real_config) as rig:
        for serials, message in (([], "No Basler camera"), (["2"], "acA-fake 2 is connected")):
            attach_cameras(monkeypatch, *serials)
            with pytest.raises(DeviceError, match=message):
                rig.reconnect()
        attach_cameras(monkeypatch, "1")
        rig.reconnect()
        assert rig.camera.grab().max() == 100


def test_one_message_lists_every_device_that_failed_and_nothing_is_written(tmp_path, monkeypatch):
    attach_cameras(monkeypatch)
    rig = tmp_path / "bench.toml"
    rig.write_text("[camera]\n[aperture]\nport = 'absent'", encoding="utf-8")
    result = run_cli("capture", "--rig", rig, "--out", tmp_path / "out")
    assert result.status == 1
    assert "No Basler camera" in result.err and "Cannot open port absent" in result.err
    assert list(tmp_path.iterdir()) == [rig]

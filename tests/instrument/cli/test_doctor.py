import os
import sys
from types import SimpleNamespace

import pytest

from instrument import system
from instrument.devices.serial.server import ApertureServer
from instrument.simulator.bench import Bench
from instrument.workflows import doctor
from tests.support.apertures import MemoryDisplay, serve_rig_file
from tests.support.cli import run_cli
from tests.support.fake_camera import attach_cameras

QT_FAILURE = system.probe_qt_failure
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about Linux")


@pytest.fixture(autouse=True)
def healthy_computer(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "SYSFS", tmp_path / "sys")
    monkeypatch.setattr(system, "probe_qt_failure", lambda: None)
    monkeypatch.setattr("shutil.disk_usage", lambda directory: SimpleNamespace(free=1e12))
    monkeypatch.setattr(doctor, "SLOW_PATTERN_S", 60)


@pytest.fixture
def camera(monkeypatch):
    return attach_cameras(monkeypatch, "1").cameras["1"]


@pytest.fixture
def rig(tmp_path, camera):
    with serve_rig_file(tmp_path, ApertureServer(MemoryDisplay()).handle_bytes) as path:
        yield path


def collect_issues(*arguments):
    result = run_cli("doctor", "--json", *arguments)
    diagnostics = result.json["findings"]
    assert result.status == any(diagnostic["status"] == "problem" for diagnostic in diagnostics)
    return {
        item["subject"]: " ".join(item.values()) for item in diagnostics if item["status"] != "ok"
    }


def write_sysfs(name, text):
    (system.SYSFS / name).parent.mkdir(parents=True, exist_ok=True)
    (system.SYSFS / name).write_text(text + "\n", encoding="utf-8")


def test_healthy_rig_reports_only_missing_calibration(rig):
    assert collect_issues("--rig", "simulated") == {}
    assert "instrument init" in collect_issues().pop("Rig")
    assert list(collect_issues("--rig", rig)) == ["Calibration"]
    assert (
        "ok       Camera: acA-fake 1 gives 128 x 64 frames" in run_cli("doctor", "--rig", rig).out
    )


@pytest.mark.parametrize(("limit_mb", "is_low"), [("16", True), ("1000", False), ("0", False)])
def test_low_usb_memory_is_reported(rig, limit_mb, is_low):
    write_sysfs("module/usbcore/parameters/usbfs_memory_mb", limit_mb)
    assert ("usbfs_memory_mb=1000" in collect_issues("--rig", rig).get("USB memory", "")) == is_low


def test_missing_camera_permissions_are_reported(rig, monkeypatch):
    for name, text in {"idVendor": "2676", "busnum": "2", "devnum": "5"}.items():
        write_sysfs(f"bus/usb/devices/2-1/{name}", text)
    monkeypatch.setattr(os, "access", lambda path, mode: "usb" not in path.parts)
    issue = collect_issues("--rig", rig)["Camera permissions"]
    assert "005" in issue and 'ATTRS{idVendor}=="2676"' in issue


@linux_only
def test_missing_port_permissions_are_reported(rig, monkeypatch):
    rig.write_text(f"[camera]\n[aperture]\nport = '{os.devnull}'", encoding="utf-8")
    monkeypatch.setattr(os, "access", lambda path, mode: path != os.devnull)
    assert "dialout" in collect_issues("--rig", rig)["Port permissions"]


def test_busy_or_failing_camera_is_reported(rig, camera):
    camera.injected_faults = ["The buffer was cancelled"] * 9
    assert "buffer was cancelled" in collect_issues("--rig", rig)["Camera"]
    camera.is_in_use = True
    assert "pylon Viewer" in collect_issues("--rig", rig)["Devices"]


def test_slow_link_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "SLOW_PATTERN_S", 0.05)
    rig = tmp_path / "slow.toml"
    text = "[camera]\n[aperture]\nbaud = 230400\n[simulation]\npreset = 'aligned'"
    rig.write_text(text, encoding="utf-8")
    assert "Adaptive masks wait" in collect_issues("--rig", rig)["Aperture"]


def test_trigger_wire_is_tested(tmp_path, monkeypatch):
    rig = tmp_path / "wired.toml"
    text = (
        "[camera]\ntrigger = 'Line3'\n[aperture]\nbaud = 100000000\n[simulation]\nreal_time = false"
    )
    rig.write_text(text, encoding="utf-8")
    assert "ok       Trigger" in run_cli("doctor", "--rig", rig).out
    assert collect_issues("--rig", rig) == {}
    diagnose_wire = doctor.diagnose_trigger_wire

    def diagnose_unplugged_wire(camera, aperture):
        benches[-1].wire.connected = False
        return diagnose_wire(camera, aperture)

    benches, create_bench = [], Bench.from_preset
    monkeypatch.setattr(
        Bench,
        "from_preset",
        lambda *args, **kwargs: benches.append(create_bench(*args, **kwargs)) or benches[-1],
    )
    monkeypatch.setattr(doctor, "diagnose_trigger_wire", diagnose_unplugged_wire)
    (issue,) = collect_issues("--rig", rig).values()
    assert "problem" in issue and "Line3" in issue


def test_trigger_needs_an_aperture_with_sequences(tmp_path):
    rig = tmp_path / "wired.toml"
    rig.write_text(
        "[camera]\ntrigger = 'Line3'\n[aperture]\ndriver = 'fixed'\n[simulation]", "utf-8"
    )
    assert "cannot play stored sequences" in collect_issues("--rig", rig)["Devices"]


def test_a_full_disk_and_a_bad_rig_file_are_both_reported(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda directory: SimpleNamespace(free=1e6))
    issues = collect_issues("--rig", "gone.toml")
    assert "problem" in issues["Disk"] and "no rig file" in issues["Rig"]


@linux_only
def test_missing_qt_libraries_are_reported(tmp_path, monkeypatch):
    (tmp_path / "PyQt6.py").write_text("raise ImportError('libEGL.so.1: not found')", "utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(system, "probe_qt_failure", QT_FAILURE)
    issue = collect_issues("--rig", "gone.toml")["Qt"]
    assert "libEGL.so.1" in issue and "apt install libegl1" in issue

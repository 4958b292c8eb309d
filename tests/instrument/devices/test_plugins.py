import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from instrument.devices import drivers
from instrument.errors import InstrumentError
from tests.support.cli import run_cli


@pytest.fixture
def source_directory(pytestconfig):
    return pytestconfig.rootpath / "tests/support/toy_plugin"


@pytest.fixture
def site_directory(source_directory, tmp_path, monkeypatch):
    """Install the toy plug-in in a directory, beside a driver that cannot be imported."""
    groups = tomllib.loads((source_directory / "pyproject.toml").read_text("utf-8"))["project"][
        "entry-points"
    ]
    text = "".join(f"[{group}]\ntoy = {entries['toy']}\n" for group, entries in groups.items())
    metadata = tmp_path / "cassi_toy-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: cassi-toy\nVersion: 1.0\n", "utf-8")
    (metadata / "entry_points.txt").write_text(text + "broken = no_such_sdk:DRIVER\n", "utf-8")
    shutil.copy(source_directory / "cassi_toy.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    drivers._find_entry_points.cache_clear()
    yield tmp_path
    drivers._find_entry_points.cache_clear()


def test_toy_plugin_passes_contract_suite(source_directory, site_directory):
    shutil.copy(source_directory / "check_contract.py", site_directory)
    environment = os.environ | {
        "PYTHONPATH": str(site_directory),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "check_contract.py"]
    result = subprocess.run(
        command, cwd=site_directory, env=environment, capture_output=True, text=True
    )
    assert "10 passed" in result.stdout, result.stdout


def test_toy_plugin_is_discovered_and_records(site_directory, monkeypatch):
    monkeypatch.setattr("gui.projector.driver.DRIVER", drivers.load_driver("aperture", "fixed"))
    result = run_cli(
        "init", "--aperture", "toy", "--set", "aperture.size=16", "--set", "camera.driver=toy"
    )
    assert result.status == 0, result.err
    assert "Toy camera" in result.out
    assert "Not searched, broken" in result.out
    assert run_cli("capture", "--shots", 2, "--out", site_directory / "recording").status == 0
    assert run_cli("info", site_directory / "recording", "--json").json["measurements"] == 1


def test_broken_or_unknown_driver_is_named(site_directory):
    with pytest.raises(InstrumentError, match=r"'broken'.*no_such_sdk"):
        drivers.load_driver("aperture", "broken")
    with pytest.raises(InstrumentError, match=r"no camera driver 'nikon'.*basler, .*toy"):
        drivers.load_driver("camera", "nikon")

"""Run with `pytest check_contract.py` once the plug-in is installed."""

from contextlib import closing

import pytest

from instrument.devices.contract import ApertureContract, CameraContract
from instrument.devices.drivers import load_driver


def open_device(kind):
    driver = load_driver(kind, "toy")
    return closing(driver.open(driver.settings()))


class TestCamera(CameraContract):
    @pytest.fixture
    def camera(self):
        with open_device("camera") as camera:
            yield camera

    @pytest.fixture
    def illuminate(self, camera):
        return lambda level: setattr(camera, "light", level)


class TestAperture(ApertureContract):
    @pytest.fixture
    def aperture(self):
        with open_device("aperture") as aperture:
            yield aperture

    @pytest.fixture
    def shown(self, aperture):
        return lambda: aperture.mirrors

"""Simulated rigs for tests: a small one without drivers, and a rig file for the real drivers."""

from pathlib import Path
from types import SimpleNamespace

from calibration.nominal import build_nominal_calibration
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture, DirectCamera


class DirectRig:
    """A substitute for an open `Rig`, with a nominal calibration of `side` x `side` x 28."""

    simulated = True
    config = SimpleNamespace(
        name="direct", calibration_directory=Path(__file__).with_name("absent")
    )

    def __init__(self, side=64):
        self.bench = Bench.from_preset("aligned", sensor_shape=(side + 16, side + 72))
        self.camera, self.aperture = DirectCamera(self.bench), DirectAperture(self.bench)
        self.calibration = build_nominal_calibration(
            self.camera.info, self.aperture.info, (side, side)
        )
        self.reconnect_count = 0

    def reconnect(self):
        self.reconnect_count += 1


def write_rig_file(directory, scene="chart", preset="aligned", aperture="baud = 100000000"):
    """Write a simulated rig file whose serial link has negligible latency, and return its path."""
    path = directory / "bench.toml"
    simulation = f'preset = "{preset}"\nscene = "{scene}"'
    path.write_text(f"[camera]\n[aperture]\n{aperture}\n[simulation]\n{simulation}\n")
    return path

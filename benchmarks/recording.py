"""Recording at 2048 x 2048, beside a bare pypylon trigger loop and the disk's synced rate.

    python -m benchmarks.recording

One frame is rendered beforehand and served by pylon's emulator. The mask is stored and needs no
settling. The product's figure includes automatic exposure and the check of every frame's mask.
"""

import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.timing import time_call
from calibration import Calibration
from calibration.nominal import build_nominal_calibration
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.devices.basler.binding import pylon
from instrument.devices.basler.camera import BaslerCamera
from instrument.devices.basler.settings import BaslerSettings
from instrument.recording import Measurement
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture, DirectCamera
from instrument.workflows.capture import record
from tests.support.rigs import DirectRig

SIDE = 2048
PLAN = ShotPlan(shots=1, design="random")


def create_aligned_measurement(side: int) -> tuple[DirectRig, Calibration, Measurement]:
    """Acquire one shot of the chart on a bench with a sensor of `side` x `side` pixels."""
    rig, bench = DirectRig(), Bench.from_preset("aligned", sensor_shape=(side, side))
    rig.camera, rig.aperture = DirectCamera(bench), DirectAperture(bench)
    acquirer = Acquirer(rig, _build_calibration(rig, side), PLAN)
    acquirer.start()
    return rig, acquirer.calibration, acquirer.measure()


def write_synced(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(array.data)
        os.fsync(file.fileno())


def measure_synced_write_s(directory: Path, frame: np.ndarray, count: int) -> float:
    """Return the mean time to write and sync `frame` as a new file."""
    mean_s = _measure_mean_s(count, lambda index: write_synced(directory / f"{index}.raw", frame))
    for path in directory.glob("*.raw"):  # otherwise only the recording pays for a growing cache
        path.unlink()
    return mean_s


def time_recorded_frame(count: int = 100) -> tuple[float, float]:
    """Return the seconds a frame of a recording, and of the slower of the two bare loops."""
    rig, _, measurement = create_aligned_measurement(SIDE)
    directory, frame = Path.cwd(), measurement.shots[0].frame
    tifffile.imwrite(directory / "frame.tiff", frame << 4)

    os.environ["PYLON_CAMEMU"] = "1"
    layer = pylon.TlFactory.GetInstance().CreateTl("BaslerCamEmu")
    device = pylon.InstantCamera(layer.CreateDevice(layer.EnumerateDevices()[0]))
    rig.camera = BaslerCamera(device, BaslerSettings(width=SIDE, height=SIDE))
    rig.aperture.show = lambda pattern: None
    device.ImageFileMode.Value, device.ImageFilename.Value = "On", str(directory / "frame.tiff")
    rig.camera.configure(5000, 0)
    rig.camera.grab()

    def grab_bare_frame(index: int) -> np.ndarray:
        device.WaitForFrameTriggerReady(1000, pylon.TimeoutHandling_ThrowException)
        device.ExecuteSoftwareTrigger()
        with device.RetrieveResult(2000, pylon.TimeoutHandling_ThrowException) as result:
            return result.Array

    camera_s = _measure_mean_s(count, grab_bare_frame)
    disk_s = measure_synced_write_s(directory, frame, count)
    times_s: list[float] = []
    observer = Observer(on_saved=lambda number, measurement: times_s.append(time.perf_counter()))
    calibration, series = _build_calibration(rig, SIDE), SeriesPlan(count + 1)
    record(rig, calibration, directory / "recording", PLAN, series, observer)
    rig.camera.close()
    return (times_s[count] - times_s[0]) / count, max(camera_s, disk_s)


def _build_calibration(rig: DirectRig, side: int) -> Calibration:
    return build_nominal_calibration(rig.camera.info, rig.aperture.info, (side - 48, side - 112))


def _measure_mean_s(count: int, action: Callable[[int], object]) -> float:
    action(count)
    return time_call(lambda: deque(map(action, range(count)), 0)) / count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_name, chdir(scratch_name):
        recorded_s, bare_s = time_recorded_frame()
    print(
        f"{1000 * recorded_s:.1f} ms a frame: {recorded_s / bare_s:.2f} of the camera or the disk"
    )

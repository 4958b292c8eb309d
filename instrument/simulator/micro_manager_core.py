"""The Micro-Manager core of a simulated rig, which has no configuration file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from instrument.devices.micro_manager.core import Core, create_core
from instrument.simulator.bench import Bench


@contextmanager
def open_bench_core(bench: Bench) -> Iterator[Core]:
    """Yield a core with `bench` as its camera and its SLM.

    Raises `DeviceError` if pymmcore-plus is not installed.
    """
    # A directory without adapters prevents the search for a Micro-Manager installation.
    core = create_core(Path(__file__).parent, has_python_devices=True)
    from instrument.simulator.micro_manager import BenchCameraDevice, BenchSlmDevice

    try:
        core.loadPyDevice("Camera", BenchCameraDevice(bench))
        core.loadPyDevice("SLM", BenchSlmDevice(bench))
        core.initializeAllDevices()
        yield core
    finally:
        core.unloadAllDevices()

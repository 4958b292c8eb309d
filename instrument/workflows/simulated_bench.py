"""A simulated bench that calibrates itself and is used without drivers, beside its ground truth."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import numpy as np

from calibration import Calibration
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import ShotPlan
from instrument.core.measurement import Measurement, WhiteReference
from instrument.errors import InstrumentError
from instrument.rig import Rig
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture, DirectCamera
from instrument.simulator.scenes import Scene
from instrument.training.ground_truth import compute_true_reflectance
from instrument.workflows.calibrate import CalibrationRun
from instrument.workflows.cubes import Method
from instrument.workflows.operators import SIMULATED_OPTIONS, use_simulated_operator
from instrument.workflows.white import acquire_white


class SelfCalibratedBench:
    """Calibrates `bench` from its frames alone. Raises `InstrumentError` if a step fails.

    The aperture's settling time is set to zero, since it only delays the shots.
    """

    def __init__(self, bench: Bench) -> None:
        bench.settle_s = 0.0
        camera, aperture = DirectCamera(bench), DirectAperture(bench)
        with tempfile.TemporaryDirectory() as directory, use_simulated_operator(bench) as operator:
            run = CalibrationRun(camera, aperture, Path(directory), SIMULATED_OPTIONS)
            list(run.run_pending(operator))
            if run.pending_steps:
                raise InstrumentError(f"Step {run.pending_steps[0].name} failed on {bench.name}.")
            self.calibration = Calibration.load(run.save_calibration())
        self.bench = bench
        # The directory has been deleted, so the rig has no stored white or tile certificate.
        config = SimpleNamespace(name=bench.name, calibration_directory=Path(directory))
        parts = {"camera": camera, "aperture": aperture, "bench": bench, "config": config}
        self.rig = cast(Rig, SimpleNamespace(**parts, simulated=True))

    def acquire_white(self, method: Method, plan: ShotPlan | None = None) -> WhiteReference:
        """Return a white reference for captures with `plan`."""
        return acquire_white(self.rig, self.calibration, method, plan).white

    def acquire_measurement(
        self, scene: Scene, plan: ShotPlan, white: WhiteReference | None
    ) -> Measurement:
        """Return a measurement of `scene`, with `white` attached."""
        self.bench.scene = scene
        acquirer = Acquirer(self.rig, self.calibration, plan)
        acquirer.start()
        return replace(acquirer.measure(), white=white)

    def compute_truth(self, scene: Scene) -> np.ndarray:
        """Return the reflectance (H, W, bands) of `scene`, without the blur of the optics."""
        return compute_true_reflectance(self.bench, self.calibration, scene)

"""Rig files of any sensor size, behind the real drivers, with a nominal calibration."""

import json

from calibration import store
from calibration.nominal import build_nominal_calibration
from instrument.rig import find_rig, open_rig
from instrument.storage import write_file


def write_calibrated_rig(
    directory, sensor_shape=(80, 136), cube_shape=(64, 64), trigger=None, **simulation
):
    """Write an aligned rig and its calibration. `simulation` holds further keys of that table."""
    simulation = {"preset": "aligned", "sensor_shape": list(sensor_shape), **simulation}
    lines = [
        "[camera]",
        f'trigger = "{trigger}"' if trigger else "",
        "[aperture]",
        "baud = 100000000",
        "[simulation]",
        *(f"{key} = {json.dumps(value)}" for key, value in simulation.items()),
    ]
    path = directory / "bench.toml"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    config = find_rig(path)
    with open_rig(config) as rig:
        calibration = build_nominal_calibration(rig.camera.info, rig.aperture.info, cube_shape)
    write_file(store.get_next_path(config.calibration_directory), calibration.to_bytes())
    return path

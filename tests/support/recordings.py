"""Small recordings of known content, made without any device."""

from datetime import UTC, datetime

import numpy as np

from instrument.recording import AcquisitionMetadata, RecordingWriter, Shot
from instrument.recording.layout import ShotIndex

SETUP = AcquisitionMetadata(
    rig="test",
    simulated=True,
    camera={
        "model": "c",
        "serial": "1",
        "shape": (12, 20),
        "offset": (0, 0),
        "binning": 1,
        "bit_depth": 12,
    },
    aperture={"model": "a", "serial": "2", "shape": (9, 13), "programmable": True},
    design="random",
)


def create_shot(number, shot):
    random = np.random.default_rng([number, shot])
    frame = random.integers(0, 4096, SETUP.camera.shape, dtype=np.uint16)
    pattern = random.random(SETUP.aperture.shape) < 0.5
    return Shot(frame, pattern, 5000.0, 1.5, datetime(2026, 5, 1, 12, 0, shot, tzinfo=UTC))


def write_recording(directory, measurements=3, shots=2, setup=SETUP):
    with RecordingWriter(directory, setup, {"calibration.json": b"some calibration"}) as writer:
        for number in range(1, measurements + 1):
            for shot in range(1, shots + 1):
                writer.write_shot(ShotIndex(number, shot, shots), create_shot(number, shot))
        writer.write_event("end", "finished")
    return directory

"""Encoding time and size of a 1920 x 1080 pattern. Run `python benchmarks/apertures.py`."""

import timeit
from functools import partial

import numpy as np

from instrument.devices.dlpc900.aperture import DLP6500_SHAPE
from instrument.devices.dlpc900.image import encode_image
from instrument.devices.serial import coding

FIELD_SIDE = 1024


def generate_masks(count: int, cell: int, rotation_deg: float = 0.0) -> list[np.ndarray]:
    """Generate random cells of `cell` mirrors over a square field in the middle of the DMD."""
    rows, columns = np.indices(DLP6500_SHAPE) - np.reshape(DLP6500_SHAPE, (2, 1, 1)) // 2
    position = (columns + 1j * rows) * np.exp(1j * np.radians(rotation_deg)) + FIELD_SIDE / 2 * (
        1 + 1j
    )
    down, across = (np.floor(part).astype(int) for part in (position.imag, position.real))
    inside = (np.minimum(down, across) >= 0) & (np.maximum(down, across) < FIELD_SIDE)
    cells = np.random.default_rng(0).random((count, FIELD_SIDE, FIELD_SIDE)) < 0.5
    return [c[down // cell % FIELD_SIDE, across // cell % FIELD_SIDE] & inside for c in cells]


def measure_encoding(encode: partial[bytes]) -> str:
    best_s = min(timeit.repeat(encode, number=1, repeat=7))
    return f"{best_s * 1000:.1f} ms, {len(encode()) / 1000:,.0f} kB"


def main() -> None:
    cases = {
        "256 x 256 cells of 4 x 4 mirrors": generate_masks(8, 4),
        "The same at 45 degrees": generate_masks(8, 4, 45),
        "Every mirror random": list(np.random.default_rng(0).random((8, *DLP6500_SHAPE)) < 0.5),
    }
    print("| Pattern | Serial | DLPC900, one pattern | DLPC900, eight |")
    for name, patterns in cases.items():
        encoders = (
            partial(coding.encode_pattern, patterns[0], deflate=True),
            partial(encode_image, patterns[:1]),
            partial(encode_image, patterns),
        )
        print(f"| {name} | {' | '.join(map(measure_encoding, encoders))} |")


if __name__ == "__main__":
    main()

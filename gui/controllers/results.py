"""Shots and cubes with their display images, which are rendered off the GUI thread."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from calibration import Calibration
from gui.controllers.choices import MAX_SHOT_COUNT, spell_labels
from instrument.core.cube import Cube
from instrument.core.measurement import Shot
from instrument.reports.colour import is_true_colour, render_cube_rgb
from instrument.reports.images import INVALID_LEVEL, render_frame, render_mask

__all__ = ["INVALID_LEVEL", "CubeResult", "ShotRenderer", "ShotView", "spell_stored_text"]

_FLAG = re.compile(r"(?<![\w`-])--([a-z][a-z-]*)")


def spell_stored_text(text: str) -> str:
    """Spell the parameters in a cube's warning or assumption as labels. Old cubes name flags."""
    return spell_labels(_FLAG.sub(lambda match: f"`{match[1].replace('-', '_')}`", text))


@dataclass(frozen=True, eq=False)
class ShotView:
    """The uint8 images of a shot. An uncalibrated fixed mask has no image."""

    frame: np.ndarray
    mask: np.ndarray | None
    settings_text: str = ""
    index_text: str = ""


@dataclass(frozen=True, eq=False)
class CubeResult:
    """One measurement's cube by each backend. `export` writes the first and returns a message."""

    cubes: Sequence[Cube]
    colour_images: Sequence[np.ndarray]
    export: Callable[[Path, bool], str]
    input_files: Sequence[Path] = ()
    """The files that the cubes were made from, which no export may replace."""

    @classmethod
    def from_cubes(
        cls,
        cubes: Sequence[Cube],
        export: Callable[[Path, bool], str],
        input_files: Sequence[Path] = (),
    ) -> Self:
        """Render the colour image of each cube."""
        return cls(cubes, [render_cube_rgb(cube) for cube in cubes], export, input_files)

    @property
    def warnings(self) -> list[str]:
        """The distinct warnings of all cubes, with parameters spelled as labels."""
        warnings = (warning for cube in self.cubes for warning in cube.provenance.warnings)
        return list(map(spell_stored_text, dict.fromkeys(warnings)))

    @property
    def summary_text(self) -> str:
        """The properties of the first cube, its notes and its assumptions."""
        cube = self.cubes[0]
        provenance, (height, width, band_count) = cube.provenance, cube.values.shape
        captured_utc = provenance.captured_utc
        properties = (
            provenance.sample,
            f"{width} x {height} x {band_count}",
            cube.unit,
            "false colour" * (not is_true_colour(cube.wavelengths_nm)),
            captured_utc and f"{captured_utc[:19].replace('T', ' ')} UTC",
            "simulated" * provenance.simulated,
        )
        remarks = (provenance.notes, *map(spell_stored_text, provenance.assumptions))
        return "  ·  ".join(filter(None, (*properties, *remarks)))


class ShotRenderer:
    """Renders the mask as the sensor should see it, or as commanded if there is no calibration."""

    def __init__(self, bit_depth: int, calibration: Calibration | None) -> None:
        self._bit_depth, self._calibration = bit_depth, calibration
        # By the pattern's id, which stays valid because the entry references the pattern.
        self._masks: dict[int, tuple[np.ndarray | None, np.ndarray | None]] = {}

    def __call__(self, shot: Shot, shot_number: int = 1, shot_count: int = 1) -> ShotView:
        """Return the images and the captions of `shot`."""
        if (key := id(shot.pattern)) not in self._masks:
            if len(self._masks) >= MAX_SHOT_COUNT:  # live view cycles through at most this many
                del self._masks[next(iter(self._masks))]
            calibration = self._calibration
            mask = calibration.predict_mask(shot.pattern) if calibration else shot.pattern
            self._masks[key] = shot.pattern, None if mask is None else render_mask(mask)
        return ShotView(
            render_frame(shot.frame, self._bit_depth),
            self._masks[key][1],
            f"{shot.exposure_us / 1000:.3g} ms" + f", {shot.gain_db:.3g} dB" * bool(shot.gain_db),
            f"shot {shot_number} of {shot_count}" * (shot_count > 1),
        )

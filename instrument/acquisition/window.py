"""The latest shots of a live stream, as a measurement."""

from instrument.core.measurement import AcquisitionMetadata, Measurement, Shot
from recon.sampling.designs import is_adaptive_design, is_direct_design


class SlidingWindow:
    """Keeps the newest shot through each of `shot_count` cycling masks, oldest first.

    Adaptive masks do not repeat and a scan needs its order, so those give one measurement a round.
    """

    def __init__(self, setup: AcquisitionMetadata, shot_count: int) -> None:
        self._setup, self._shot_count = setup, shot_count
        self._is_sliding = not (is_adaptive_design(setup.design) or is_direct_design(setup.design))
        self._shots: list[Shot] = []

    def add_shot(self, shot: Shot) -> Measurement | None:
        """Add the newest `shot`, and return the window if it is full.

        Shots through the same mask must share one `pattern` array. A change of exposure empties
        the window, since the shots of a measurement share their settings.
        """
        previous_shot = next((old for old in self._shots if old.pattern is shot.pattern), None)
        has_new_exposure = bool(self._shots) and self._shots[-1].exposure_us != shot.exposure_us
        if has_new_exposure or (previous_shot and not self._is_sliding):
            self._shots, previous_shot = [], None
        self._shots = [old for old in self._shots if old is not previous_shot] + [shot]
        if len(self._shots) < self._shot_count:
            return None
        previous_shot = previous_shot if self._shot_count > 1 else None  # nothing to compare
        measurement = Measurement(self._setup, tuple(self._shots), previous_shot=previous_shot)
        if not self._is_sliding:
            self._shots = []
        return measurement

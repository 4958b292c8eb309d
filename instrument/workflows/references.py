"""The calibration and the white references that are active on a rig."""

from dataclasses import dataclass

from calibration import Calibration
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.recording import WhiteReference
from instrument.rig import Rig
from instrument.workflows.capture import rig_calibration
from instrument.workflows.white import load_rig_white
from recon.sampling.designs import SCAN_DESIGN, is_direct_design


@dataclass(frozen=True)
class References:
    """A rig's calibration and whites. `error_message` says why one of its files is unusable."""

    calibration: Calibration | None = None
    coded_white: WhiteReference | None = None
    scan_white: WhiteReference | None = None
    error_message: str = ""

    @property
    def has_both_whites(self) -> bool:
        """Whether coded masks and scans each have their own white, under this calibration."""
        kinds = {
            is_direct_design(white.measurement.setup.design)
            for white in (self.coded_white, self.scan_white)
            if white and self.calibration and white.calibration == self.calibration.id
        }
        return len(kinds) == 2

    def get_white(self, design: str | None) -> WhiteReference | None:
        """Return the white reference for masks of `design`, if the rig has any."""
        return self.scan_white if is_direct_design(design) else self.coded_white


def read_references(rig: Rig) -> References:
    """Load the references of an open `rig`. An error is returned in `error_message`."""
    calibration = None
    try:
        if stored_calibration := rig_calibration(rig.config):
            stored_calibration.require_devices(rig.camera.info, rig.aperture.info)
        calibration = stored_calibration
        coded_white = load_rig_white(rig.config)
        return References(calibration, coded_white, load_rig_white(rig.config, SCAN_DESIGN))
    except EXPECTED_ERRORS as error:
        return References(calibration, error_message=format_error(error))

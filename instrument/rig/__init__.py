"""A rig: one camera and one aperture, as described by a TOML file."""

from instrument.rig.config import RigConfig
from instrument.rig.find import find_rig
from instrument.rig.rig import Rig, open_rig

__all__ = ["Rig", "RigConfig", "find_rig", "open_rig"]

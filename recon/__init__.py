"""CASSI reconstruction and mask design: arrays in, arrays out. Torch is imported on first use."""

from recon.backends import BACKENDS, DEFAULT_BACKEND, Backend, BackendLimits
from recon.errors import ReconError, Unsupported
from recon.inference.reconstructor import Reconstructor
from recon.sampling.designer import MaskDesigner
from recon.sampling.designs import DESIGNS

__all__ = [
    "BACKENDS",
    "DEFAULT_BACKEND",
    "DESIGNS",
    "Backend",
    "BackendLimits",
    "MaskDesigner",
    "ReconError",
    "Reconstructor",
    "Unsupported",
]

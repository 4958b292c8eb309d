"""Selection of the torch device and the floating-point precision."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from recon.errors import ReconError
from recon.inference.onednn import has_native_bfloat16


def choose_device(name: str | None) -> torch.device:
    """Return the device `name`, by default CUDA if available. Raise `ReconError` if unusable."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ReconError(
            f"Cannot compute on device {name!r}. Use 'cpu', or 'cuda' with a GPU."
        ) from error
    return device


def choose_precision(device: torch.device, name: str | None = None) -> torch.dtype:
    """Return the dtype `name`, by default bfloat16 if `device` supports it natively, else float32.

    Emulated bfloat16 is many times slower than float32. Raises `ReconError` for another name.
    """
    if name is not None:
        if name not in ("float32", "bfloat16"):
            raise ReconError(f"precision must be 'float32' or 'bfloat16', got {name!r}.")
        return getattr(torch, name)
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and has_native_bfloat16()
    return torch.bfloat16 if is_native else torch.float32


def to_tensors(device: torch.device, *arrays: ArrayLike) -> list[torch.Tensor]:
    """Return contiguous float32 copies of `arrays` on `device`."""
    return [torch.from_numpy(np.array(array, np.float32, order="C")).to(device) for array in arrays]

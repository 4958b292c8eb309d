"""A series stops while the disk still has space for its end event and for other programs."""

import shutil
from pathlib import Path

from instrument.storage import DiskFullError

RESERVE_BYTES = 32_000_000


def require_free_space(
    directory: Path, measurement_count: int, measurement_bytes: int, fixed_bytes: int = 0
) -> None:
    """Raise `DiskFullError` unless the measurements and `fixed_bytes` fit in `directory`.

    The directory need not exist yet.
    """
    ancestors = (directory.absolute(), *directory.absolute().parents)
    free_bytes = shutil.disk_usage(next(path for path in ancestors if path.exists())).free
    capacity = max(0, free_bytes - RESERVE_BYTES - fixed_bytes) // measurement_bytes
    if not capacity:
        raise DiskFullError(
            f"The disk of {directory} is almost full ({free_bytes / 1e6:,.0f} MB free). "
            "Free some space, or record on another disk."
        )
    if capacity < measurement_count:
        required_mb = measurement_count * measurement_bytes / 1e6
        raise DiskFullError(
            f"{measurement_count:,} measurements need {required_mb:,.0f} MB, and the disk of "
            f"{directory} has space for {capacity:,}. Reduce `count`, or use another disk."
        )

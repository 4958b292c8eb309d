"""Energy estimates from operation counts, with the SSWR-Net paper's costs for 45 nm logic."""

from contextvars import ContextVar
from dataclasses import dataclass

MULTIPLY_ADD_PJ = 4.6
ADD_PJ = 0.9
ENERGY_LABEL = "estimate for 45 nm logic, not a measurement of this computer"


@dataclass
class OperationCount:
    """An accumulator. `adds` counts one addition per spike and target synapse."""

    multiply_adds: float = 0.0
    adds: float = 0.0

    @property
    def energy_mj(self) -> float:
        """The estimated energy of the counted operations, in millijoules."""
        return 1e-9 * (MULTIPLY_ADD_PJ * self.multiply_adds + ADD_PJ * self.adds)


active_operation_count: ContextVar[OperationCount] = ContextVar("active_operation_count")
"""The accumulator of the reconstruction in the current thread. Frozen layers add to it."""

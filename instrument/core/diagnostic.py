"""The result type of `instrument doctor`, `check` and `conformance`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """The result of one check. `remedy` is set unless `status` is "ok"."""

    subject: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str = ""

    def to_dict(self) -> dict[str, str]:
        """Return the fields under their `--json` keys, where `remedy` is called "cure"."""
        return {
            "subject": self.subject,
            "status": self.status,
            "detail": self.detail,
            "cure": self.remedy,
        }

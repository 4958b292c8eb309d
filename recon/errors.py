"""Reconstruction errors that the caller can correct."""


class ReconError(ValueError):
    """Invalid input. The message names the cause and the remedy."""


class Unsupported(ReconError):  # noqa: N818  (released name)
    """The selected backend does not support this band count, shot count or step."""

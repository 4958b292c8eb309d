"""The registered reconstruction backends, as combo boxes list them."""

from recon import BACKENDS, DEFAULT_BACKEND

__all__ = ["DEFAULT_BACKEND", "list_backend_items"]


def list_backend_items() -> list[tuple[str, str, str]]:
    """Return the name, label and summary of each backend."""
    return [(name, backend.label or name, backend.summary) for name, backend in BACKENDS.items()]

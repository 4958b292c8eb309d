"""The certificate of the rig's white tile."""

from pathlib import Path

from gui.controllers.session import Session
from instrument.workflows.white import remove_tile_certificate, save_tile_certificate


def load_certificate(session: Session, path: Path) -> None:
    """Store the certified curve at `path` with the rig, for every later white reference."""
    if (config := session.rig.config) and (calibration := session.rig.references.calibration):
        message = f"The tile's certificate is {path.name}. Acquire a white reference to apply it."
        session.files.submit_task(
            lambda: save_tile_certificate(config, path, calibration),
            lambda _: session.show_message(message),
        )


def remove_certificate(session: Session) -> None:
    """Remove the rig's certificate, so that later white references assume a reflectance of 1."""
    if config := session.rig.config:
        message = "The rig has no tile certificate now. Acquire a white reference to apply that."
        session.files.submit_task(
            lambda: remove_tile_certificate(config), lambda _: session.show_message(message)
        )

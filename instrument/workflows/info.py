"""Summaries of a recording: a verified one, and a cheap one for listing many."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from instrument.recording import Recording
from instrument.recording.layout import CALIBRATION
from instrument.recording.verification import verify_recording


def summarize_recording(
    directory: Path, on_progress: Callable[[int, int], None] | None = None
) -> dict[str, Any]:
    """Verify every byte of a recording and return JSON values. docs/recordings.md lists the keys.

    Raises `RecordingError` if `directory` is not a recording or both manifests are damaged.
    """
    recording = Recording(directory)
    lock_owner, manifest = recording.lock_owner, recording.manifest
    report = verify_recording(recording, on_progress)
    events = [event.model_dump(mode="json") for event in report.events]
    shot_counts = (indices[-1].shot_count for indices in recording.shot_indices.values())
    exposures_us = report.exposures_us
    return {
        "recording": str(directory),
        "format": manifest.version,
        "software": manifest.software,
        **manifest.setup.model_dump(mode="json"),
        "calibrated": CALIBRATION in manifest.attachments,
        "planned": manifest.schedule.model_dump(),
        "measurements": len(report.complete),
        "shots": next(shot_counts, None),
        "first_utc": report.first_utc and report.first_utc.isoformat(timespec="seconds"),
        "last_utc": report.last_utc and report.last_utc.isoformat(timespec="seconds"),
        "exposure_us": [min(exposures_us), max(exposures_us)] if exposures_us else [],
        "incomplete": report.incomplete,
        "unconfirmed": report.unconfirmed,
        "damaged": [
            {"file": str(damage.path), "problem": damage.problem} for damage in report.damage
        ],
        "gaps": [event for event in events if event["kind"] == "gap"],
        "lost_frames": sum(event["frame_count"] or 0 for event in events),
        "retries": sum(event["kind"] == "retry" for event in events),
        "ended": next((event["cause"] for event in events if event["kind"] == "end"), None),
        "writer": lock_owner,
    }

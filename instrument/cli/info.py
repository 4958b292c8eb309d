"""`instrument info`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from instrument.cli.options import JsonOption
from instrument.cli.terminal import print_json, show_progress
from instrument.errors import InstrumentError

_MAX_LISTED_COUNT = 10


def run_info(
    recording: Annotated[Path, typer.Argument(help="The directory that `capture` created.")],
    as_json: JsonOption = False,
) -> None:
    """Verify every file of a recording, and summarize it."""
    from instrument.workflows.info import summarize_recording

    with show_progress("Verifying") as on_progress:
        summary = summarize_recording(recording, on_progress)
    if as_json:
        print_json(summary)
    else:
        for label, text in _format_rows(summary):
            if text:
                print(f"{label:<14}{text}".replace("\n", "\n" + 14 * " "))
    if damaged := summary["damaged"]:
        suffix = f" and {len(damaged) - 1} more" if damaged[1:] else ""
        raise InstrumentError(
            f"The recording is damaged: {damaged[0]['file']}{suffix}. Restore that from a backup. "
            f"Measurements that are intact and still replay: {summary['measurements']}."
        )


def _format_rows(summary: dict[str, Any]) -> Iterator[tuple[str, object]]:
    camera, aperture, planned = summary["camera"], summary["aperture"], summary["planned"]
    interval = f", one every {planned['interval_s']:g} s" if planned["interval_s"] else ""
    yield "Recording", summary["recording"]
    yield "Sample", summary["sample"]
    yield "Notes", summary["notes"]
    yield "Metadata", "\n".join(f"{key} = {value}" for key, value in summary["metadata"].items())
    yield "Rig", summary["rig"] + (" (SIMULATED)" if summary["simulated"] else "")
    yield "Camera", "{model} {serial}, {shape[0]} x {shape[1]}, {bit_depth} bits".format(**camera)
    yield "Aperture", "{model} {serial}".format(**aperture)
    yield "Calibration", "included" if summary["calibrated"] else "none"
    plan = f", of {planned['count']} planned" if planned["count"] else ""
    yield "Measurements", f"{summary['measurements']} verified{plan}{interval}"
    if summary["exposure_us"]:
        exposures_ms = dict.fromkeys(f"{value / 1000:g}" for value in summary["exposure_us"])
        yield "Shots", f"{summary['shots']} each, {summary['design']} masks"
        yield "Exposure", f"{' to '.join(exposures_ms)} ms"
        yield "Taken", " to ".join(dict.fromkeys([summary["first_utc"], summary["last_utc"]]))
    yield "Incomplete", _format_numbers(summary["incomplete"])
    yield "Unconfirmed", _format_numbers(summary["unconfirmed"])
    yield "Retaken shots", summary["retries"]
    yield "Lost frames", summary["lost_frames"]
    for gap in summary["gaps"][:_MAX_LISTED_COUNT]:
        yield "Gap", f"{gap['start_utc'][:19]} to {gap['end_utc'][:19]} UTC: {gap['cause']}"
    if unlisted_gaps := summary["gaps"][_MAX_LISTED_COUNT:]:
        yield "Gap", f"and {len(unlisted_gaps)} more, which --json lists"
    for damage in summary["damaged"]:
        yield "DAMAGED", "{file}: {problem}".format(**damage)
    if summary["writer"] and not summary["ended"]:
        yield "Still growing", f"recorded by {summary['writer']}"
    else:
        yield "End", summary["ended"] or "Cut off: the program was killed, or power or disk failed."


def _format_numbers(numbers: list[int]) -> str:
    suffix = f" and {len(numbers) - _MAX_LISTED_COUNT} more" if numbers[_MAX_LISTED_COUNT:] else ""
    return (
        f"measurement {', '.join(map(str, numbers[:_MAX_LISTED_COUNT]))}{suffix}" if numbers else ""
    )

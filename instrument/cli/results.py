"""Prints the results of `instrument replay` and `instrument export`."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from instrument.cli.spelling import spell_options
from instrument.cli.terminal import print_status, show_progress
from instrument.errors import CancelledError, InstrumentError

if TYPE_CHECKING:
    from instrument.replay.jobs import ReplayResult


def print_results(
    results: Iterable["ReplayResult"], total_count: int, print_paths: bool = True
) -> list["ReplayResult"]:
    """Print each result as it arrives, and return them all. A shared assumption is printed once."""
    received: list[ReplayResult] = []
    printed_lines: set[str] = set()
    with show_progress("Replaying") as update_progress:
        update_progress(0, total_count)
        for result in results:
            received.append(result)
            update_progress(len(received), total_count)
            provenance, prefix = result.provenance, ""
            lines = [f"Assumed: {text}" for text in provenance.assumptions] if provenance else []
            lines += ["The bench was simulated."] if provenance and provenance.simulated else []
            lines = [line for line in lines if line not in printed_lines]
            printed_lines.update(lines)
            if total_count > 1:
                number = f", measurement {result.measurement}" if result.measurement else ""
                prefix = f"[{len(received)}/{total_count}] {result.input.name}{number}: "
                lines.append(
                    f"{prefix}{result.status}{f'. {result.error}' if result.error else ''}"
                )
            lines += (
                [f"{prefix}Warning: {text}" for text in provenance.warnings] if provenance else []
            )
            for line in lines:
                print_status(spell_options(line))
            for path in result.outputs if print_paths else ():
                print(path, flush=True)
    return received


def require_success(results: list["ReplayResult"], total_count: int) -> None:
    """Print a summary. Raise `InstrumentError` if any failed, `CancelledError` if any is absent."""
    counts = Counter(result.status for result in results)
    summary = f"{counts['made']} made, {counts['skipped']} skipped as already finished"
    if len(results) < total_count:
        print_status(f"{summary}. The same command resumes from there.")
        raise CancelledError
    if counts["failed"]:
        message = f"{counts['failed']} of {total_count} failed, as listed above; {summary}."
        raise InstrumentError(results[0].error if total_count == 1 else message)
    if total_count > 1 or counts["skipped"]:
        print_status(f"{summary}.")

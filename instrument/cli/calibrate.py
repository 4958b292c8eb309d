"""`instrument calibrate`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from instrument.cli.options import JsonOption, RigOption, create_option, resolve_rig
from instrument.cli.spelling import spell_options
from instrument.cli.terminal import cancel_on_signals, print_json, print_status
from instrument.errors import CancelledError, InstrumentError

if TYPE_CHECKING:
    from calibration.options import Illumination
    from calibration.report import StepReport
    from instrument.workflows.calibrate import CalibrationRun
    from instrument.workflows.operators import CalibrationOperator

_MAX_LINE_COUNT = 200
_JSON_FIELDS = (
    "name",
    "verdict",
    "measure",
    "number",
    "unit",
    "warn_limit",
    "fail_limit",
    "message",
)
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_RESUME_MESSAGE = (
    "The rig's calibration is unchanged. Run the command again to resume; --redo STEP repeats a "
    "step."
)


def run_calibrate(
    rig: RigOption = None,
    lines_nm: Annotated[
        str | None,
        create_option(
            "NM,NM,NM", "Your lasers or filters, or a sweep as FIRST:LAST:STEP.", "--lines"
        ),
    ] = None,
    check_line_nm: Annotated[
        float | None,
        create_option("NM", "A further line, used only to test the result.", "--check-line"),
    ] = None,
    range_nm: Annotated[
        str | None,
        create_option("NM:NM", "First and last band centre. Default: 450:650.", "--range"),
    ] = None,
    bands: Annotated[
        int | None, create_option("N", "The maximum number of bands. Default: 28.")
    ] = None,
    field: Annotated[
        str | None,
        create_option("ROWSxCOLUMNS", "The maximum field. Default: all that fits."),
    ] = None,
    redo: Annotated[
        list[str] | None,
        create_option("STEP", "Repeat a step of the last run, and the steps that depend on it."),
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard the progress of the last run.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Calibrate the rig, with a lens cap, a white tile and three lines. Resumes a stopped run."""
    from instrument.rig import open_rig
    from instrument.workflows import calibrate as workflow
    from instrument.workflows.operators import open_operator

    overrides = {
        "lines_nm": _parse_lines(lines_nm),
        "check_line_nm": check_line_nm,
        "range_nm": _parse_numbers(range_nm, float, "--range", "450:650", count=2),
        "bands": bands,
        "field": _parse_numbers(field, int, "--field", "256x256", count=2),
    }
    config = resolve_rig(rig)
    options, previous_state = workflow.plan_run(config, overrides, redo or (), restart)

    # Any moment is safe to stop at, a prompt included.
    with cancel_on_signals(raise_immediately=True), open_rig(config) as open_devices:
        directory = config.calibration_directory
        run = workflow.CalibrationRun(
            open_devices.camera, open_devices.aperture, directory, options, previous_state
        )
        run.invalidate_steps(redo or ())
        with open_operator(open_devices, _TerminalOperator()) as operator:
            _run_steps(run, operator)
        path = run.save_calibration()
    report_path = workflow.write_report(path, config.simulated)

    reports = list(run.reports.values())
    if as_json:
        steps = [{name: getattr(report, name) for name in _JSON_FIELDS} for report in reports]
        print_json(
            {
                "calibration": path,
                "report": report_path,
                "simulated": config.simulated,
                "steps": steps,
            }
        )
        return
    print_status("")
    for report in reports:
        print(f"{report.name:<12} {_format_verdict(report)}")
    print(f"Calibration  {path}{'  (simulated)' * config.simulated}\nReport       {report_path}")


def _run_steps(run: "CalibrationRun", operator: "CalibrationOperator") -> None:
    if run.reports:
        print_status(
            f"Keeping from the last run: {', '.join(run.reports)}. --restart discards them."
        )
    reports = run.run_pending(
        operator, on_step_started=lambda step: print_status(f"\n{step.title}. {step.prompt}")
    )
    try:
        for report in reports:
            message = spell_options(report.message)
            if report.verdict == "fail":
                raise InstrumentError(
                    f"The step {report.name!r} failed. {message}\n{_RESUME_MESSAGE}"
                )
            print_status(f"  {_format_verdict(report)}\n  {message}")
    except KeyboardInterrupt:
        print_status(f"\n{_RESUME_MESSAGE}")
        raise CancelledError from None


class _TerminalOperator:
    def set_illumination(self, illumination: "Illumination") -> None:
        _read_answer(f"{illumination.prompt} Then press Enter.")

    def confirm_question(self, question: str) -> bool:
        while (answer := _read_answer(f"{question} Answer yes or no.")) not in _ANSWERS:
            pass
        return _ANSWERS[answer]


def _read_answer(prompt: str) -> str:
    print_status(f"> {prompt}")
    try:
        return input().strip().lower()
    except EOFError:
        raise InstrumentError(
            "Calibrating a real bench needs someone to change the light, and nothing answers on "
            "standard input. Run it in a terminal; it resumes where it stopped."
        ) from None


def _format_verdict(report: "StepReport") -> str:
    return f"{report.verdict}  {report.format_result()}"


def _parse_lines(text: str | None) -> tuple[float, ...] | None:
    if text is None or ":" not in text:
        return _parse_numbers(text, float, "--lines", "450,532,635")
    first, last, step = _parse_numbers(text, int, "--lines", "450:650:10", count=3) or ()
    if step <= 0 or last - first > _MAX_LINE_COUNT * step:
        raise InstrumentError(
            f"--lines {text} is not a sweep of up to {_MAX_LINE_COUNT} steps. Write it like "
            "450:650:10."
        )
    return tuple(first + step * n for n in range(int(last - first) // int(step) + 1))


def _parse_numbers(
    text: str | None, number_type: type, name: str, example: str, count: int | None = None
) -> tuple[float, ...] | None:
    if text is None:
        return None
    separators = r"\s*[:x]\s*" if count else r"[,;\s]+"
    try:
        numbers = tuple(map(number_type, re.split(separators, text.strip().lower())))
    except ValueError:
        numbers = ()
    if not numbers or len(numbers) != (count or len(numbers)):
        raise InstrumentError(f"{name} cannot read {text!r}. Write it like {example}.")
    return numbers

"""`instrument capture`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from instrument.cli.options import (
    BackendOption,
    FluorescentOption,
    JsonOption,
    NoWhiteOption,
    RigOption,
    WeightsOption,
    WhiteRegionOption,
    WhiteRegionReflectanceOption,
    create_option,
    resolve_rig,
)
from instrument.cli.spelling import spell_options
from instrument.cli.terminal import cancel_on_signals, print_json, print_status, print_warning
from instrument.errors import InstrumentError

if TYPE_CHECKING:
    from instrument.api import CaptureOptions, SeriesPlan


def run_capture(
    shots: Annotated[int | None, create_option("N", "Shots a cube, 1 to 24. Default: 2.")] = None,
    masks: Annotated[
        str | None,
        create_option("DESIGN", "The masks. Default: adaptive for 2 to 4 shots, else random."),
    ] = None,
    backend: BackendOption = None,
    weights: WeightsOption = None,
    rig: RigOption = None,
    output_directory: Annotated[
        Path | None,
        create_option("DIR", "The new recording. Default: <sample>-<UTC time>.", "--out"),
    ] = None,
    count: Annotated[int, create_option("N", "Measurements to acquire. Default: 1.")] = 1,
    interval_s: Annotated[
        float,
        create_option("SECONDS", "Between the starts of measurements. Default: 0.", "--interval"),
    ] = 0.0,
    exposure_ms: Annotated[
        float | None, create_option("MS", "Exposure. Default: automatic.")
    ] = None,
    gain_db: Annotated[float, create_option("DB", "Camera gain. Default: 0.")] = 0.0,
    average: Annotated[int, create_option("N", "Frames averaged into each shot. Default: 1.")] = 1,
    seed: Annotated[int, create_option("N", "Selects other masks. Default: 0.")] = 0,
    sample: Annotated[str, create_option("TEXT", "The sample's name.")] = "",
    notes: Annotated[str, create_option("TEXT", "Free text, stored with the sample's name.")] = "",
    metadata: Annotated[
        list[str] | None,
        create_option("KEY=VALUE", "Your own value, stored in every cube. Repeatable."),
    ] = None,
    target_error: Annotated[
        float | None,
        create_option("ERROR", "Add shots until the 95 % interval is within this, such as 0.02."),
    ] = None,
    region_texts: Annotated[
        list[str] | None,
        create_option("NAME=ROWS,COLUMNS", "Where --target-error applies. Repeatable.", "--region"),
    ] = None,
    regions_path: Annotated[
        Path | None, create_option("FILE", "Saved regions for --target-error.", "--regions")
    ] = None,
    max_shots: Annotated[int, create_option("N", "The limit of --target-error. Default: 24.")] = 24,
    reconnect_timeout_s: Annotated[
        float,
        create_option(
            "SECONDS", "How long a series tries to reconnect. Default: 600.", "--patience"
        ),
    ] = 600.0,
    no_white: NoWhiteOption = False,
    require_white: Annotated[
        bool, typer.Option("--require-white", help="Do not start unless cubes will be reflectance.")
    ] = False,
    fluorescent: FluorescentOption = False,
    white_region: WhiteRegionOption = None,
    white_region_reflectance: WhiteRegionReflectanceOption = 1.0,
    no_cube: Annotated[
        bool, typer.Option("--no-cube", help="Only record, by default through random masks.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Record measurements, and save the cube and an image of the last."""
    from instrument.api import CaptureOptions, SeriesPlan
    from instrument.core.error_formatting import translate_errors
    from instrument.core.region import resolve_regions
    from instrument.workflows.capture_options import parse_metadata

    report = _create_report()
    try:
        with translate_errors():
            options = CaptureOptions(
                shots=shots,
                masks=masks,
                backend=backend,
                weights=weights,
                exposure_ms=exposure_ms,
                gain_db=gain_db,
                average=average,
                seed=seed,
                sample=sample,
                notes=notes,
                metadata=parse_metadata(metadata or []),
                no_white=no_white,
                require_white=require_white,
                no_cube=no_cube,
                fluorescent=fluorescent,
                white_region=white_region,
                white_region_reflectance=white_region_reflectance,
                target_error=target_error,
                regions=resolve_regions(region_texts or [], regions_path) or None,
                max_shots=max_shots,
            )
            series = SeriesPlan(count, interval_s, reconnect_timeout_s)
            _capture_into_report(rig, output_directory, options, series, report)
    except BaseException as error:
        is_expected = isinstance(error, InstrumentError)
        report["error"] = spell_options(str(error)) if is_expected else repr(error)
        raise
    finally:
        _print_report(report, as_json)


def _capture_into_report(
    rig: str | None,
    output_directory: Path | None,
    options: "CaptureOptions",
    series: "SeriesPlan",
    report: dict[str, Any],
) -> None:
    """Capture, and update `report` after each stage, so that it is accurate after an error."""
    from instrument.api import Instrument, Observer
    from instrument.workflows import capture

    config = resolve_rig(rig)
    report["simulated"] = config.simulated
    capture.require_named_rig(config, series)
    directory = output_directory or capture.choose_recording_directory(Path(), options.sample)
    observer = Observer(
        on_saved=lambda number, measurement: print_status(f"Saved measurement {number}"),
        on_status=print_status,
        on_estimate=lambda cube, status: print_status(status.format_message()),
    )
    with cancel_on_signals() as cancel, Instrument.open(config) as instrument:
        result = instrument.record_frames(directory, options, series, observer, cancel)
    report.update(
        recording=result.folder,
        measurements=result.saved_count,
        unconfirmed=result.unconfirmed_count,
        gaps=result.gap_count,
        lost_frames=result.lost_frame_count,
    )
    if result.skipped_count:
        report["warnings"].append(
            f"{result.skipped_count} scheduled times were missed, so the series ran longer."
        )
    if result.lost_frame_count:
        report["warnings"].append(
            f"{result.lost_frame_count} triggered frames are missing. See `instrument info`."
        )
    if result.error:
        raise result.error
    if instrument.calibration is None:
        print_status(
            "This rig has no calibration, so there is no cube. Run `instrument calibrate`."
        )
    elif not options.no_cube:
        saved = instrument.save_cube(result, options)
        report.update(cube=saved.path, picture=saved.image_path, unit=saved.cube.unit)
        report["target_error"] = saved.cube.provenance.details.get("target_error")
        report["warnings"] += map(spell_options, saved.cube.provenance.warnings)
    capture.require_confirmed(result)


def _create_report() -> dict[str, Any]:
    return {
        "recording": None,
        "measurements": 0,
        "unconfirmed": 0,
        "gaps": 0,
        "lost_frames": 0,
        "simulated": None,
        "cube": None,
        "picture": None,
        "unit": None,
        "target_error": None,
        "warnings": [],
        "error": None,
    }


def _print_report(report: dict[str, Any], as_json: bool) -> None:
    for warning in report["warnings"]:
        print_warning(warning)
    if as_json:
        print_json(report)
        return
    if report["recording"]:
        saved = f"{report['measurements']} measurement{'' if report['measurements'] == 1 else 's'}"
        print(f"Recording  {report['recording']}  ({saved}{', simulated' * report['simulated']})")
    if report["cube"]:
        print(f"Cube       {report['cube']}  ({report['unit']})")
        print(f"Picture    {report['picture']}")

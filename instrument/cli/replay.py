"""`instrument replay`."""

from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from instrument.cli.options import (
    BackendOption,
    CalibrationOption,
    FluorescentOption,
    JsonOption,
    MeasurementOption,
    NoWhiteOption,
    OverwriteOption,
    WeightsOption,
    WhiteRegionOption,
    WhiteRegionReflectanceOption,
    create_option,
)
from instrument.cli.results import print_results, require_success
from instrument.cli.spelling import spell_options
from instrument.cli.terminal import cancel_on_signals, print_json
from instrument.errors import InstrumentError

_DirectionName = StrEnum("_DirectionName", ["right", "left", "down", "up"])


def run_replay(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Recordings, frame files, or their directories."),
    ],
    output_path: Annotated[
        str | None,
        create_option(
            "PATH",
            "A .hdr (ENVI), .mat, .npz, .tif or .png file, a .mp4 or .gif movie, or a directory. "
            "Default: cubes.",
            "--out",
        ),
    ] = None,
    formats: Annotated[
        list[str] | None, create_option("SUFFIX", "A format to write; repeatable.", "--format")
    ] = None,
    fps: Annotated[
        float | None, create_option("N", "A movie's measurements per second. Default: 10.")
    ] = None,
    backend: BackendOption = None,
    weights: WeightsOption = None,
    measurement: MeasurementOption = None,
    calibration: CalibrationOption = None,
    white: Annotated[
        Path | None,
        create_option("FILE", "For reflectance: a white tile's frames, or a recording's white."),
    ] = None,
    no_white: NoWhiteOption = False,
    white_region: WhiteRegionOption = None,
    white_region_reflectance: WhiteRegionReflectanceOption = 1.0,
    fluorescent: FluorescentOption = False,
    masks: Annotated[
        list[Path] | None,
        create_option("FILE", "The frame files' mask; repeat it for one mask per shot.", "--mask"),
    ] = None,
    step: Annotated[
        float | None, create_option("PIXELS", "The dispersion per band; may be fractional.")
    ] = None,
    wavelengths: Annotated[
        str | None, create_option("FILE|450:650", "Band centres in nm, or the first and the last.")
    ] = None,
    band_count: Annotated[
        int | None, create_option("N", "The number of bands in a range of wavelengths.", "--bands")
    ] = None,
    direction: Annotated[
        _DirectionName | None,
        typer.Option(help="Where redder light lands. Default: right, or down."),
    ] = None,
    dark: Annotated[
        Path | None, create_option("FILE", "Dark frames to subtract, from a mask photograph too.")
    ] = None,
    mask_wavelength_nm: Annotated[
        float | None,
        create_option(
            "NM",
            "The mask is an image of the whole sensor at this wavelength.",
            "--mask-wavelength",
        ),
    ] = None,
    crop: Annotated[
        str | None, create_option("ROWS,COLUMNS", "The part of the sensor, such as 10:266,40:350.")
    ] = None,
    raw_shape: Annotated[
        str | None, create_option("ROWS,COLUMNS", "The size of .raw files, such as 1200,1920.")
    ] = None,
    pixel_format: Annotated[
        str | None, create_option("NAME", "The format of packed .raw files, such as Mono12p.")
    ] = None,
    gamma: Annotated[
        str | None, create_option("1|2.2|srgb", "The encoding of image files; 1 is linear.")
    ] = None,
    side_image: Annotated[
        Path | None, create_option("FILE", "A second camera's registered grey or RGB image.")
    ] = None,
    frame_key: Annotated[str | None, create_option("NAME", "The frames' array.")] = None,
    mask_key: Annotated[str | None, create_option("NAME", "The mask's array.")] = None,
    side_key: Annotated[
        str | None, create_option("NAME", "The side image's array, in its file or the frames'.")
    ] = None,
    saturation: Annotated[
        float | None, create_option("VALUE", "The lowest saturated reading. Default: detected.")
    ] = None,
    trust_mask: Annotated[
        bool, typer.Option("--trust-mask", help="Continue if the frames do not show the mask.")
    ] = False,
    process_count: Annotated[
        int, typer.Option("--jobs", metavar="N", min=1, help="The number of processes.")
    ] = 1,
    scheduler: Annotated[str | None, create_option("ADDRESS", "Run on this Dask cluster.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make cubes from recordings, or from any bench's frames and mask."""
    from instrument.core.region import parse_region
    from instrument.formats.external.mask_layout import Direction
    from instrument.formats.external.options import ExternalFrameOptions
    from instrument.replay.executors import run_jobs
    from instrument.replay.jobs import ReplayResult, plan_jobs
    from instrument.replay.movie import MOVIE_SUFFIXES, render_movie
    from instrument.replay.search import find_sources
    from instrument.workflows.cubes import Method

    frame_options: dict[str, Any] = {
        "step": step,
        "wavelengths": wavelengths,
        "band_count": band_count,
        "direction": direction and Direction(direction),
        "dark": dark,
        "mask_wavelength_nm": mask_wavelength_nm,
        "crop": crop,
        "raw_shape": raw_shape,
        "pixel_format": pixel_format,
        "gamma": gamma,
        "side_image": side_image,
        "frame_key": frame_key,
        "mask_key": mask_key,
        "side_key": side_key,
        "saturation": saturation,
        "trust_mask": trust_mask or None,
    }
    frame_options = {name: value for name, value in frame_options.items() if value is not None}
    if frame_options and not masks:
        raise InstrumentError(
            f"`{next(iter(frame_options))}` describes frame files, which also need --mask FILE. "
            "For a recording, omit it."
        )
    if white and no_white:
        raise InstrumentError("--white and --no-white contradict each other. Give one.")
    movie_path = Path(output_path or "").absolute()
    is_movie = movie_path.suffix.lower() in MOVIE_SUFFIXES
    if (formats or scheduler or process_count > 1) if is_movie else fps is not None:
        raise InstrumentError(
            "A movie (--out FILE.mp4) takes --fps. Cubes take --format, --jobs and --scheduler."
        )
    if masks and calibration:
        raise InstrumentError("--calibration is for recordings, and --mask for frames. Give one.")
    method = Method(
        backend,
        # Workers have another working directory. The name of a shipped variant is not a path.
        weights.absolute() if weights and weights.is_file() else weights,
        with_std=not is_movie,
        fluorescent=fluorescent,
        white_region=parse_region(white_region) if white_region else None,
        white_region_reflectance=white_region_reflectance,
    )
    options = ExternalFrameOptions(tuple(masks), white=white, **frame_options) if masks else None
    search = find_sources(inputs, options, calibration, measurement, white or not no_white)
    errors = search.failures | search.damage
    failures = [ReplayResult(path, None, "failed", error=error) for path, error in errors.items()]

    total_count = len(failures) + len(search.sources)
    with cancel_on_signals() as cancel:
        finished: Iterable[ReplayResult] = ()
        if search.sources and is_movie:
            finished = render_movie(search.sources, method, movie_path, fps, overwrite, cancel)
        elif search.sources:
            jobs = plan_jobs(search.sources, method, output_path, formats or (), overwrite, errors)
            finished = run_jobs(jobs, process_count, scheduler, cancel)
        results = print_results(chain(failures, finished), total_count, not as_json)
    if is_movie and (rendered := [result for result in results if result.status == "made"]):
        for result in rendered:
            result.outputs = [movie_path]
        if not as_json:
            print(movie_path)
    if as_json:
        entries = [asdict(r) | {"error": r.error and spell_options(r.error)} for r in results]
        print_json({"results": entries})
    require_success(results, total_count)

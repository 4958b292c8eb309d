"""`instrument check`."""

from dataclasses import asdict
from typing import Annotated

from instrument.cli.device_options import print_diagnostics
from instrument.cli.options import (
    BackendOption,
    JsonOption,
    RigOption,
    WeightsOption,
    create_option,
    resolve_rig,
)
from instrument.cli.terminal import cancel_on_signals


def run_check(
    line: Annotated[
        float | None,
        create_option(
            "NM", "The laser or filter that lights the white tile; shows drift of wavelengths."
        ),
    ] = None,
    backend: BackendOption = None,
    weights: WeightsOption = None,
    rig: RigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that the calibration is still valid, on any still, lit scene."""
    from instrument.rig import open_rig
    from instrument.workflows.capture import require_calibration
    from instrument.workflows.check import check_line, check_scene
    from instrument.workflows.cubes import Method

    method, config = Method(backend, weights), resolve_rig(rig)
    calibration = require_calibration(config)
    with cancel_on_signals() as cancel, open_rig(config) as opened_rig:
        if line is None:
            result = check_scene(opened_rig, calibration, method, cancel)
        else:
            result = check_line(opened_rig, calibration, line, cancel)
    if not as_json:
        verdict = "holds" if result.holds else "did not pass the check"
        print(f"Calibration {calibration.id} {verdict}{' (simulated)' * config.simulated}.")
    fields = {"calibration": calibration.id, "simulated": config.simulated, "holds": result.holds}
    fields |= {key: value for key, value in asdict(result).items() if key != "diagnostics"}
    print_diagnostics(result.diagnostics, as_json, fields)

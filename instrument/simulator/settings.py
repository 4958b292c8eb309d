"""The [simulation] table of a rig file."""

from typing import Annotated, Literal

from pydantic import Field

from instrument.devices.drivers import Settings
from instrument.simulator.presets import DEFAULT_PRESET, DEFAULT_SEED, PRESETS

_SensorSide = Annotated[int, Field(ge=64, le=4096)]


class SimulationSettings(Settings):
    """The simulated bench that replaces a rig's hardware."""

    preset: str = Field(default=DEFAULT_PRESET, description=f"One of {', '.join(PRESETS)}.")
    seed: int = Field(
        default=DEFAULT_SEED, ge=0, description="Draws the bench's geometry and faults."
    )
    scene: str = Field(default="chart", description="A generated scene's name, or a cube file.")
    lamp: str | None = Field(
        default=None, examples=["led"], description='"halogen" or "led". From the seed if left out.'
    )
    sensor_shape: tuple[_SensorSide, _SensorSide] | None = Field(
        default=None,
        examples=[[512, 512]],
        description="The sensor's rows and columns. The preset's own if left out.",
    )
    dmd: Literal["DLP6500", "DLP9000"] = Field(
        default="DLP6500", description='With driver "dlpc900": "DLP6500", or the dual "DLP9000".'
    )
    real_time: bool | None = Field(
        default=None,
        examples=[True],
        description="Whether exposures take their time. If left out, only with a trigger wire.",
    )
    prerendered: bool = Field(
        default=False, description="Render three frames per mask and repeat them, for benchmarks."
    )

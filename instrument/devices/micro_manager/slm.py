"""A spatial light modulator of a Micro-Manager configuration."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from instrument.devices.drivers import Driver
from instrument.devices.interfaces import ApertureInfo, Pattern
from instrument.devices.micro_manager.core import Core, CoreDevice, diagnose_core, open_core
from instrument.devices.micro_manager.settings import MicroManagerSlmSettings
from instrument.devices.patterns import pack_pattern


class MicroManagerSlm(CoreDevice):
    """An SLM that is sent 8-bit images: 255 is on and 0 is off. Failures raise `DeviceError`."""

    def __init__(
        self,
        settings: MicroManagerSlmSettings,
        core_context: AbstractContextManager[Core] | None = None,
    ) -> None:
        self._settings = settings
        if settings.refresh_hz:
            self.frame_period_us = 1e6 / settings.refresh_hz
        super().__init__(core_context or open_core(settings))

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Do nothing: Micro-Manager's stored sequences advance only on a hardware trigger."""

    def show(self, pattern: Pattern) -> None:
        """Display `pattern`, and return once the adapter no longer reports that it is busy."""
        pack_pattern(pattern, self.info)  # validates the type and the shape
        with self._guard_call(f"display a pattern on {self._label}"):
            self._display_pattern(pattern)

    def _display_pattern(self, pattern: Pattern) -> None:
        self._core.setSLMImage(self._label, np.ascontiguousarray(pattern) * np.uint8(255))
        self._core.displaySLMImage(self._label)
        self._core.waitForDevice(self._label)

    def _initialize(self) -> None:
        core = self._core
        self._label = label = self._select_label(self._settings.device, core.getSLMDevice(), "SLM")
        shape = core.getSLMHeight(label), core.getSLMWidth(label)
        self.info = ApertureInfo(core.getDeviceName(label), self._read_serial(label), shape)

    def _shut_down(self) -> None:
        self._display_pattern(np.zeros(self.info.shape, np.bool_))


DRIVER = Driver(
    "an SLM or a DMD of a Micro-Manager configuration",
    MicroManagerSlmSettings,
    MicroManagerSlm,
    diagnose=diagnose_core,
)

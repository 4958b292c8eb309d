"""Loading of a Micro-Manager configuration, and the base class of the devices that use it."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from instrument.core.diagnostic import Diagnostic
from instrument.devices.micro_manager.settings import CoreSettings
from instrument.errors import DeviceError

logger = logging.getLogger(__name__)

Core = Any
"""A `pymmcore_plus.CMMCorePlus`. The package is optional, and imported on first use."""

_INSTALL_REMEDY = 'Install it with: pip install "cassi-instrument[micro-manager]"'
# MMCore raises the first three. The others come from devices that are written in Python.
_CORE_ERRORS = (RuntimeError, OSError, ValueError, LookupError, TypeError)

_lock = threading.Lock()
_cores: dict[Path, Core] = {}
_user_counts: Counter[Path] = Counter()


@contextmanager
def translate_core_errors(action: str) -> Iterator[None]:
    """Raise the core's exceptions as `DeviceError`. `action` completes "failed to ..."."""
    try:
        yield
    except _CORE_ERRORS as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise DeviceError(
            f"Micro-Manager failed to {action}: {reason}. Close Micro-Manager's own program, and "
            "check the device's cable and power and the configuration file."
        ) from error


def create_core(adapter_directory: Path | None, has_python_devices: bool) -> Core:
    """Return an empty core. Raises `DeviceError` if pymmcore-plus is not installed."""
    # In a Qt application the default backend needs qtpy, and ties the core to the GUI thread.
    os.environ.setdefault("PYMM_SIGNALS_BACKEND", "psygnal")
    try:
        from pymmcore_plus import CMMCorePlus
        from pymmcore_plus.experimental.unicore import UniMMCore
    except ImportError as error:
        raise DeviceError(
            f"pymmcore-plus cannot be imported: {error}. {_INSTALL_REMEDY}"
        ) from error
    core_type = UniMMCore if has_python_devices else CMMCorePlus
    return core_type(mm_path=str(adapter_directory) if adapter_directory else None)


@contextmanager
def open_core(settings: CoreSettings) -> Iterator[Core]:
    """Yield the core that has loaded `settings.config_file`. Raises `DeviceError` on failure.

    Hardware can be opened only once, so the users of one file share a core, and the last of them
    unloads its devices.
    """
    path = settings.config_file.resolve()
    with _lock:
        if path not in _cores:
            _cores[path] = _load_configuration(path, settings.adapter_directory)
        _user_counts[path] += 1
    try:
        yield _cores[path]
    finally:
        with _lock:
            _user_counts[path] -= 1
            if not _user_counts[path]:
                with suppress(*_CORE_ERRORS):
                    _cores.pop(path).unloadAllDevices()


def _load_configuration(path: Path, adapter_directory: Path | None) -> Core:
    if not path.is_file():
        raise DeviceError(f"There is no Micro-Manager configuration {path}. Correct config_file.")
    logger.info("Loading the Micro-Manager configuration %s", path)
    with translate_core_errors(f"load {path}"):
        core = create_core(adapter_directory, has_python_devices=b"#py " in path.read_bytes())
        core.loadSystemConfiguration(path)
    return core


def diagnose_core(settings: CoreSettings) -> Iterator[Diagnostic]:
    """Check that pymmcore-plus, the adapters and the configuration exist, loading no device."""
    subject = "Micro-Manager"
    if find_spec("pymmcore_plus") is None:
        yield Diagnostic(subject, "problem", "pymmcore-plus is not installed.", _INSTALL_REMEDY)
    elif not settings.config_file.is_file():
        detail = f"There is no configuration file {settings.config_file}."
        yield Diagnostic(subject, "problem", detail, "Correct config_file in the rig file.")
    else:
        core = create_core(settings.adapter_directory, has_python_devices=False)
        version = f"{core.getVersionInfo()}, {core.getAPIVersionInfo()}"
        if adapter_count := len(core.getDeviceAdapterNames()):
            yield Diagnostic(subject, "ok", f"{version}, {adapter_count} device adapters.")
        else:
            remedy = (
                "Install a Micro-Manager with that device API version (`mmcore install`), or set "
                "adapter_directory in the rig file."
            )
            yield Diagnostic(subject, "warning", f"{version}, but no device adapters.", remedy)


class CoreDevice:
    """One device of a core. It enters `core_context` now, and exits it when it is closed."""

    def __init__(self, core_context: AbstractContextManager[Core]) -> None:
        self._is_open = True
        with ExitStack() as stack:
            self._core = stack.enter_context(core_context)
            with translate_core_errors("set up a device"):
                self._initialize()
            self._exit_stack = stack.pop_all()

    def close(self) -> None:
        """Leave the device in a safe state, and release the core. Closing twice is safe."""
        if self._is_open:
            self._is_open = False
            with self._exit_stack, suppress(*_CORE_ERRORS):
                self._shut_down()

    def _initialize(self) -> None:
        raise NotImplementedError

    def _shut_down(self) -> None:
        """Put the device in the state in which it is left. The default changes nothing."""

    def _guard_call(self, action: str) -> AbstractContextManager[None]:
        """Log `action`, and return a context that translates its errors."""
        if not self._is_open:
            raise DeviceError(f"Cannot {action}: the Micro-Manager device is closed. Reconnect it.")
        logger.debug("Micro-Manager: %s", action)
        return translate_core_errors(action)

    def _select_label(self, requested: str | None, default: str, type_name: str) -> str:
        """Return `requested`, else `default`, else the only device of the type `type_name`."""
        from pymmcore_plus import DeviceType

        labels = self._core.getLoadedDevicesOfType(DeviceType[type_name])
        label = requested or default or (labels[0] if len(labels) == 1 else None)
        if label not in labels:
            problem = f"no {type_name} device '{label}'" if label else f"no default {type_name}"
            raise DeviceError(
                f"The Micro-Manager configuration has {problem}. Its devices of that type are: "
                f"{', '.join(labels) or 'none'}. Name one in the rig file."
            )
        return str(label)

    def _read_property(self, label: str, *names: str) -> str | None:
        """Return the first of the properties `names` that the device has, or None."""
        names_present = (name for name in names if self._core.hasProperty(label, name))
        return next((str(self._core.getProperty(label, name)) for name in names_present), None)

    def _read_serial(self, label: str) -> str:
        """Return the device's serial number, or its label if the adapter has none."""
        return self._read_property(label, "SerialNumber", "Serial Number", "CameraID") or label

"""Every call that differs between operating systems."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# pyserial propagates termios.error when a port disappears, and that is not an OSError.
if sys.platform == "win32":
    PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
else:
    import fcntl
    import termios

    PORT_ERRORS: tuple[type[Exception], ...] = (OSError, termios.error)

SYSFS = Path("/sys")
_QT_PACKAGES = (
    "libegl1 libgl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon-x11-0 libxcb-cursor0 "
    "libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"
)


def get_config_directory() -> Path:
    """Return the directory of this user's rig file, logs and preferences. It may not exist."""
    from platformdirs import user_config_path

    override = os.environ.get("INSTRUMENT_CONFIG")
    return Path(override) if override else user_config_path("cassi-instrument", appauthor=False)


def count_usable_cores() -> int:
    """Return the number of logical cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def lower_process_priority() -> None:
    """Let other processes go first whenever the cores are busy. Call it before starting threads."""
    if sys.platform == "win32":
        import ctypes

        below_normal_class, kernel = 0x4000, ctypes.windll.kernel32
        kernel.SetPriorityClass(ctypes.c_void_p(kernel.GetCurrentProcess()), below_normal_class)
    else:
        os.nice(10)


def release_free_memory() -> None:
    """Return freed heap memory to the system. glibc otherwise keeps some for every thread."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)


def make_shared_directory(name: str) -> Path:
    """Return the directory `name` that every user of this computer can write to, creating it."""
    if sys.platform == "win32":
        directory = Path(os.environ.get("PUBLIC", r"C:\Users\Public"), name)
    else:
        directory = Path("/tmp", name)  # TMPDIR can differ between users
    with suppress(FileExistsError):
        directory.mkdir()
        directory.chmod(0o777)
    return directory


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to the disk. Windows has no such call."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def track_directory(directory: Path) -> Iterator[Callable[[], Path]]:
    """Yield a function that returns the current absolute path of `directory`, even if renamed.

    Windows refuses to rename a directory in which a file is open, so the path is constant there.
    """
    path = directory.resolve()
    if sys.platform == "win32":
        yield lambda: path
        return
    descriptor = os.open(path, os.O_RDONLY)

    def locate_directory() -> Path:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return path
        if sys.platform == "darwin":
            name = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
            return Path(os.fsdecode(name.rstrip(b"\0")))
        return Path(f"/proc/self/fd/{descriptor}").readlink()

    try:
        yield locate_directory
    finally:
        os.close(descriptor)


def drop_page_cache(path: Path) -> None:
    """Release the cached pages of a synced file on Linux, where new pages cost more than I/O."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_usb_memory_mb() -> int | None:
    """Return Linux's limit on USB buffers in MB, or None or 0 if there is no limit."""
    parameter_path = SYSFS / "module/usbcore/parameters/usbfs_memory_mb"
    return int(parameter_path.read_bytes()) if parameter_path.exists() else None


def list_usb_device_files(vendor_id: int) -> list[Path]:
    """List the Linux device files of a vendor's USB devices. The list is empty on other systems."""
    paths = []
    for vendor_path in sorted(SYSFS.glob("bus/usb/devices/*/idVendor")):
        if int(vendor_path.read_bytes(), 16) == vendor_id:
            bus, device = (
                int(vendor_path.with_name(name).read_bytes()) for name in ("busnum", "devnum")
            )
            paths.append(Path(f"/dev/bus/usb/{bus:03}/{device:03}"))
    return paths


def probe_qt_failure() -> str | None:
    """Return why Qt cannot open a window, or None. Qt aborts on failure, so a child tries it."""
    probe = "from PyQt6.QtWidgets import QApplication; QApplication([])"
    child = subprocess.run([sys.executable, "-P", "-c", probe], capture_output=True)
    return format_qt_failure(child.stderr.decode(errors="replace")) if child.returncode else None


def format_qt_failure(stderr: str) -> str:
    """Return the cause and the remedy, given the `stderr` of a process in which Qt failed."""
    lines = [line.rstrip(". ") for line in stderr.splitlines() if line.strip()]
    lines = lines or ["no reason given"]
    cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    if sys.platform != "linux":
        remedy = "Reinstall PyQt6."
    elif "ImportError" not in cause and (
        "could not connect to display" in stderr
        or not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    ):
        cause = "there is no display"
        remedy = "Run this in a desktop session, or set DISPLAY (over ssh, use ssh -X)."
    else:
        remedy = (
            f"Install its system libraries; on Debian or Ubuntu: sudo apt install {_QT_PACKAGES}"
        )
    return f"Qt cannot start: {cause}. {remedy}"


def get_stop_signals() -> list[signal.Signals]:
    """Return the signals that request a stop. SIGHUP is left out under `nohup`."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        signals.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals

"""A cable is pulled, stays out for a while, and is plugged in again."""

import pytest

from gui import dialogs
from instrument.errors import DeviceError
from instrument.recording import Recording
from instrument.rig.simulated import SimulatedDevices
from tests.support.calibrating import use_virtual_time
from tests.support.cli import run_cli
from tests.support.gui_actions import (
    click_button,
    select_item,
    trigger_action,
    wait_for_view,
    wait_until,
)

devices = pytest.mark.parametrize("device", ["camera", "aperture"])


def unplug_device(window, device, patch):
    def raise_absent(self):
        raise DeviceError(f"No {device} is attached. Check its cable.")

    patch.setattr(SimulatedDevices, f"open_{device}", raise_absent)
    trigger_action(window, f"Unplug the simulated {device}")


def assert_disconnect_banner(window):
    wait_until(window.banner.isVisible)
    assert "cable" in window.banner.message.text() or "plug" in window.banner.message.text().lower()


@devices
def test_reconnect_in_live_view(launch_window, device):
    window = launch_window()
    viewer = window.live_screen.viewer
    before = wait_for_view(viewer)
    with pytest.MonkeyPatch.context() as patch:
        unplug_device(window, device, patch)
        assert_disconnect_banner(window)
        for panel in (viewer.colour_panels[0], viewer.map_panels[0], viewer.shot_panels.frame):
            assert panel.canvas.overlay_label.text().startswith("STALE")
        expected = [f"✕ {device.title()}: lost"]
        wait_until(
            lambda: (
                [p.text() for p in window.status_bar.component_labels if "lost" in p.text()]
                == expected
            )
        )
        click_button(window.banner.reconnect_button)
        wait_until(lambda: f"No {device} is attached" in window.banner.message.text())
    click_button(window.banner.reconnect_button)
    assert wait_for_view(viewer).result is not before.result and not window.banner.isVisible()


@devices
def test_reconnect_in_captures(launch_window, device):
    window = launch_window(screen="Capture")
    screen = window.capture_screen
    select_item(screen.mode, "Timed series")
    screen.count.setValue(1000)
    screen.interval.setValue(0.1)
    click_button(screen.start_button)
    wait_until(lambda: screen.progress.value() >= 1)
    with pytest.MonkeyPatch.context() as patch:
        unplug_device(window, device, patch)
        wait_until(
            lambda: (
                "Reconnecting" in window.banner.message.text() and screen.shot.frame.stale_reason
            )
        )
        before = screen.progress.value()
    wait_until(lambda: screen.progress.value() > before + 1)
    assert not screen.shot.frame.stale_reason and not window.banner.isVisible()
    click_button(screen.cancel_button)
    series = wait_until(lambda: screen.recording)
    assert "has 1 gap" in screen.status.text()

    select_item(screen.mode, "Single")
    screen.average.setValue(300)
    click_button(screen.start_button)
    with pytest.MonkeyPatch.context() as patch:
        unplug_device(window, device, patch)
        assert_disconnect_banner(window)
    click_button(window.banner.reconnect_button)
    screen.average.setValue(1)
    click_button(screen.start_button)
    wait_until(lambda: screen.recording)
    assert run_cli("info", series, "--json").json["measurements"] > before + 1


@devices
def test_reconnect_in_wizard(launch_window, device):
    window = launch_window(screen="Calibrate")
    screen = window.calibrate_screen
    wait_until(lambda: screen.options_page.lines[0].value())
    click_button(screen.start_button)
    with use_virtual_time():
        click_button(screen.run_button)
        click_button(screen.step_page.yes_button)
        click_button(screen.next_button)
        click_button(screen.run_button)
        wait_until(
            lambda: (
                screen.step_page.prompt.isVisible()
                and screen.step_page.image_view.image is not None
            )
        )
        with pytest.MonkeyPatch.context() as patch:
            unplug_device(window, device, patch)
            assert_disconnect_banner(window)
            assert (
                screen.step_page.image_view.stale_reason and not screen.step_page.prompt.isVisible()
            )
        click_button(window.banner.reconnect_button)
        click_button(screen.run_button)
        click_button(screen.step_page.yes_button)
        wait_until(screen.next_button.isEnabled)
    assert list(screen.wizard.reports) == ["dark", "settle"]


@pytest.mark.parametrize("moment", ["connecting", "live", "wizard", "capture"])
def test_closing_releases_both_devices(launch_window, monkeypatch, tmp_path, moment):
    opened = []

    def spy_on_opener(real):
        return lambda self: opened.append(real(self)) or opened[-1]

    for name in ("open_camera", "open_aperture"):
        monkeypatch.setattr(SimulatedDevices, name, spy_on_opener(getattr(SimulatedDevices, name)))
    window = launch_window(screen={"wizard": "Calibrate", "capture": "Capture"}.get(moment))
    if moment == "live":
        wait_for_view(window.live_screen.viewer)
    elif moment == "wizard":
        wait_until(lambda: window.calibrate_screen.options_page.lines[0].value())
        click_button(window.calibrate_screen.start_button)
        click_button(window.calibrate_screen.run_button)
        wait_until(window.calibrate_screen.step_page.prompt.isVisible)
    elif moment == "capture":
        select_item(window.capture_screen.mode, "Timed series")
        click_button(window.capture_screen.start_button)
        wait_until(lambda: window.capture_screen.progress.value() >= 1)
        answers = [True, False]
        monkeypatch.setattr(dialogs, "confirm_action", lambda *_: answers.pop())
        assert not window.close() and window.capture_screen.controller.is_running
    assert window.close()

    camera, aperture = opened
    with pytest.raises(DeviceError):
        camera.grab()
    with pytest.raises(DeviceError):
        aperture.preload([])
    if moment == "capture":
        recording = Recording(next((tmp_path / "recordings").iterdir()))
        assert recording.numbers and recording.lock_owner is None

import numpy as np
import pytest

from instrument.acquisition.alignment import create_alignment_pattern
from instrument.reports.images import INVALID_LEVEL
from tests.support.gui_actions import (
    click_button,
    drag_mouse,
    select_item,
    send_mouse_event,
    show_screen,
    trigger_action,
    wait_for_view,
    wait_until,
)
from tests.support.rigs import write_rig_file


def test_align_screen_metrics_profile_and_exposure(launch_window, tmp_path):
    window = launch_window(write_rig_file(tmp_path, "white"), screen="Align")
    screen, image_view = window.align_screen, window.align_screen.image_view
    wait_until(lambda: screen.profile_plot.curves)
    bench = window.session.rig.rig.bench
    assert float(screen.focus_label.text()) > 5 and screen.saturated_label.text() == "0.00 %"
    assert (10 ** screen.histogram.curves[0].y[::2] - 1).sum() == pytest.approx(272 * 328)

    select_item(screen.pattern, "Rows")
    wait_until(
        lambda: np.array_equal(bench.pattern, create_alignment_pattern("Rows", bench.pattern.shape))
    )
    wait_until(lambda: np.ptp(screen.profile_plot.curves[0].y) < 600)
    drag_mouse(image_view, (136, 246), (200, 82))  # the line's end, so that it crosses the rows
    wait_until(lambda: np.ptp(screen.profile_plot.curves[0].y) > 1500)
    send_mouse_event(image_view, "move", 10.5, 20.5)
    assert image_view.caption.text().startswith("row 10, column 20: ")

    click_button(screen.automatic)
    screen.exposure.setValue(40)
    wait_until(lambda: "shorten" in screen.saturation_hint.text())
    assert (image_view.image == INVALID_LEVEL).mean() > 0.2
    assert tuple(image_view.image_item.lut[INVALID_LEVEL]) != (255, 255, 255)
    click_button(screen.mark_saturation)
    wait_until(lambda: tuple(image_view.image_item.lut[INVALID_LEVEL]) == (255, 255, 255))

    full_height = image_view.view_box.viewRect().height()
    image_view.view_box.scaleBy((0.5, 0.5))
    trigger_action(window, "Reset zoom")
    assert image_view.view_box.viewRect().height() == pytest.approx(full_height)

    screen.exposure.setValue(2)
    screen.gain.setValue(3)
    details = wait_for_view(show_screen(window, "Live").viewer).result.cubes[0].provenance.details
    assert (details["exposure_us"], details["gain_db"]) == pytest.approx((2000, 3), abs=0.01)

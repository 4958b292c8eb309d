"""The import dialog's preview."""

import numpy as np
from PyQt6.QtCore import QRectF

from tests.support.external_frames import make_random_masks, make_scene, render_frames
from tests.support.gui_actions import click_button, wait_for_view, wait_until


def test_preview_follows_the_options(launch_window, tmp_path):
    mask = make_random_masks()[0]
    frame = np.pad(render_frames(make_scene(), mask[None])[0], ((9, 15), (20, 6)))
    np.save(tmp_path / "frame.npy", frame)
    np.save(tmp_path / "mask.npy", mask[::-1])
    window = launch_window(screen="Replay")
    dialog = window.replay_screen.import_dialog
    dialog.open_with_paths([tmp_path / "frame.npy", tmp_path / "mask.npy"])
    wait_until(lambda: "“Wavelengths”" in dialog.error_label.text())
    assert (dialog.frame_panel.image.shape, dialog.mask_panel.image.shape) == (
        frame.shape,
        mask.shape,
    )
    assert dialog.agreement_panel.image is None

    dialog.wavelengths.setText("460:640")
    dialog.step.setValue(2)
    dialog.frame_panel.view_box.box_drawn.emit(QRectF(20.2, 8.8, 114, 96))
    assert dialog.crop.text() == "9:105,20:134"
    wait_until(lambda: "flipped top to bottom" in dialog.error_label.text())
    assert dialog.agreement_panel.image.mean() < 30

    np.save(tmp_path / "other-mask.npy", mask)
    dialog.masks.setText(str(tmp_path / "other-mask.npy"))
    wait_until(lambda: dialog.preview.score)
    assert dialog.preview.score > 0.8
    assert dialog.agreement_panel.image.mean() > 200
    assert "6 bands from 460 to 640 nm" in dialog.summary_label.text()
    assert not dialog.error_label.text()

    click_button(dialog.accept_button)
    view = wait_for_view(window.replay_screen.viewer)
    assert view.result.cubes[0].values.shape == (*mask.shape, 6)

"""The dialog that describes another bench's frames, as the options of `instrument replay` do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QRectF, Qt, QTimer, pyqtSignal
from PyQt6.QtWidgets import QBoxLayout, QCheckBox, QDialog, QFormLayout, QLineEdit

from gui import dialogs
from gui.controllers.import_frames import (
    PIXEL_FORMAT_BITS,
    Direction,
    ImportPreview,
    ImportPreviewController,
)
from gui.screens.screen import Screen
from gui.widgets.factories import (
    STRETCH,
    create_button,
    create_column,
    create_combo_box,
    create_double_spin_box,
    create_form,
    create_frame,
    create_label,
    create_row,
    create_spin_box,
)
from gui.widgets.image_panel import ImagePanel, get_lookup_table

_PATH_SEPARATOR = " | "  # Windows allows it in no file name, and it is rare elsewhere
_PREVIEW_DELAY_MS = 250
_FORM_WIDTH_PX = 470
_TEXT_FIELDS = ("wavelengths", "crop", "raw_shape", "gamma", "frame_key", "mask_key", "side_key")


class ImportFramesDialog(QDialog):
    """Previews the files as the options change, and stays open until they have been read."""

    import_requested = pyqtSignal(list, dict)
    """The frame files, and the fields of their `ExternalFrameOptions`."""

    def __init__(self, parent: Screen) -> None:
        super().__init__(parent)
        self.setWindowTitle("Import raw frames")
        self.setWindowModality(Qt.WindowModality.WindowModal)
        self.resize(1120, 640)
        self.preview = ImportPreview()
        self._controller = ImportPreviewController(parent.session)
        self._controller.preview_ready.connect(self._show_preview)
        self._preview_timer = QTimer(self)
        self._preview_timer.setSingleShot(True)
        self._preview_timer.setInterval(_PREVIEW_DELAY_MS)
        self._preview_timer.timeout.connect(self._request_preview)

        self._create_controls()
        self.frame_panel = ImagePanel("Frame", "Choose the frames")
        self.frame_panel.caption.setText("Drag to crop")
        self.frame_panel.view_box.is_drawable = True
        self.frame_panel.view_box.box_drawn.connect(self._set_crop)
        self.mask_panel = ImagePanel("Mask", "Choose the mask")
        self.agreement_panel = ImagePanel("Agreement", "Appears when frame and mask fit")
        self.agreement_panel.caption.setText("Local correlation: dark 0, yellow 1")
        self.reason_label, self.summary_label = create_label(wrap=True), create_label(wrap=True)
        self.error_label = create_label(style="problem", wrap=True)
        self.accept_button = create_button("Open", "", self._request_import, primary=True)
        self.accept_button.setDefault(True)
        cancel_button = create_button("Cancel", "", self.reject)
        cancel_button.setAutoDefault(False)

        form = create_frame(create_column(self._create_form(), STRETCH))
        form.setFixedWidth(_FORM_WIDTH_PX)
        panels = create_column(create_row(self.frame_panel, self.mask_panel), self.agreement_panel)
        for index in (0, 1):
            panels.setStretch(index, 1)
        body = create_row(form, panels, expanding=panels)
        buttons = create_row(STRETCH, cancel_button, self.accept_button)
        rows = (self.reason_label, body, self.summary_label, self.error_label, buttons)
        self.setLayout(create_column(*rows, expanding=body, margin=14))

    def open_with_paths(self, paths: Sequence[Path] = (), reason: str = "") -> None:
        """Show the dialog, with each of `paths` in the field that its name suggests."""
        self.reason_label.setText(reason and f"{reason} If these are coded frames, describe them.")
        self.reason_label.setVisible(bool(reason))
        self.error_label.clear()
        keywords = {"mask": self.masks, "wavel": self.wavelengths, "dark": self.dark}
        keywords |= {"white": self.white} if len(paths) > 2 else {}
        names_by_field: dict[QLineEdit, list[str]] = {}
        for path in paths:
            field = next((keywords[k] for k in keywords if k in path.stem.lower()), self.frames)
            names_by_field.setdefault(field, []).append(str(path))
        for field, names in names_by_field.items():
            field.setText(_PATH_SEPARATOR.join(names))
        self.show()
        self._preview_timer.start()

    def _create_controls(self) -> None:
        create_field = self._create_text_field
        self.frames = create_field("One file or several")
        self.masks = create_field("One file, or one per shot")
        self.wavelengths = create_field("A file of band centres, or 450:650")
        self.dark, self.white = create_field("Optional"), create_field("Optional, for reflectance")
        self.side_image = create_field("Optional: a second camera's image")
        self.crop = create_field("TOP:BOTTOM,LEFT:RIGHT")
        self.raw_shape = create_field("ROWS,COLUMNS")
        self.gamma, self.saturation = create_field("1, 2.2 or srgb"), create_field("Detected")
        self.frame_key, self.mask_key, self.side_key = map(create_field, ("Frames", "Mask", "Side"))
        self.step = create_double_spin_box("Pixels from one band to the next.", 64, 0, "px", 3)
        self.step.setSpecialValueText("Automatic")
        self.band_count = create_spin_box("For a range of wavelengths.", 0, 1024, 0, "Automatic")
        self.mask_wavelength = create_double_spin_box(
            "Set it if the mask is an image of the whole sensor, as the frames are.", 30000, 0, "nm"
        )
        self.mask_wavelength.setSpecialValueText("None: the mask is cropped")
        directions = dict.fromkeys(map(str, Direction), "")
        self.direction = create_combo_box("Where redder light lands.", directions, "Automatic")
        formats = dict.fromkeys(PIXEL_FORMAT_BITS, "")
        self.pixel_format = create_combo_box("The format of .raw files.", formats, "Automatic")
        self.trust_mask = QCheckBox("Trust mask")
        for signal in (
            *(box.valueChanged for box in (self.step, self.band_count, self.mask_wavelength)),
            *(box.currentIndexChanged for box in (self.direction, self.pixel_format)),
            self.trust_mask.toggled,
        ):
            signal.connect(self._schedule_preview)

    def _create_form(self) -> QFormLayout:
        files = {"Frames": self.frames, "Masks": self.masks, "Wavelengths": self.wavelengths}
        references = {"Dark": self.dark, "White": self.white, "Side image": self.side_image}
        return create_form(
            {name: self._create_path_row(name, field) for name, field in files.items()}
            | {
                "Step": create_row(self.step, STRETCH, "Band count", self.band_count),
                "Direction": create_row(self.direction, STRETCH, self.trust_mask),
                "Mask wavelength": self.mask_wavelength,
                "Crop": self.crop,
            }
            | {name: self._create_path_row(name, field) for name, field in references.items()}
            | {
                "Raw shape": create_row(self.raw_shape, "Pixel format", self.pixel_format),
                "Gamma": create_row(self.gamma, "Saturation", self.saturation),
                "Array keys": create_row(self.frame_key, self.mask_key, self.side_key),
            }
        )

    def _create_text_field(self, placeholder: str) -> QLineEdit:
        field = QLineEdit()
        field.setPlaceholderText(placeholder)
        field.textChanged.connect(self._schedule_preview)
        return field

    def _create_path_row(self, name: str, field: QLineEdit) -> QBoxLayout:
        def browse_files() -> None:
            if paths := dialogs.select_files(self, name):
                field.setText(_PATH_SEPARATOR.join(map(str, paths)))

        browse_button = create_button("…", "Choose files.", browse_files)
        browse_button.setAutoDefault(False)
        return create_row(field, browse_button)

    def _collect_fields(self) -> dict[str, Any] | None:
        """Return the fields of `ExternalFrameOptions`, or show an error and return None."""
        try:
            saturation = float(text) if (text := self.saturation.text().strip()) else None
        except ValueError:
            self.error_label.setText("“Saturation” must be a number, such as 4095.")
            return None
        direction = self.direction.currentData()
        return {
            **{
                name: getattr(self, name).text().strip().strip('"') or None for name in _TEXT_FIELDS
            },
            **{
                name: next(iter(_parse_paths(getattr(self, name))), None)
                for name in ("dark", "white", "side_image")
            },
            "masks": tuple(_parse_paths(self.masks)),
            "step": self.step.value() or None,
            "band_count": self.band_count.value() or None,
            "mask_wavelength_nm": self.mask_wavelength.value() or None,
            "direction": direction and Direction(direction),
            "pixel_format": self.pixel_format.currentData(),
            "saturation": saturation,
            "trust_mask": self.trust_mask.isChecked(),
        }

    def _schedule_preview(self) -> None:
        self._preview_timer.start()

    def _request_preview(self) -> None:
        if self.isVisible() and (fields := self._collect_fields()):
            self._controller.request_preview(_parse_paths(self.frames), fields)

    def _show_preview(self, preview: ImportPreview, message: str) -> None:
        self.preview = preview
        self.frame_panel.show_image(preview.frame)
        self.mask_panel.show_image(preview.mask)
        self.agreement_panel.show_image(preview.agreement, get_lookup_table("viridis"))
        is_error = bool(preview.error and self.frames.text() and self.masks.text())
        self.error_label.setText(message if is_error else "")
        self.summary_label.setText("" if is_error else message)

    def _set_crop(self, box: QRectF) -> None:
        if (image := self.frame_panel.image) is not None:
            box = box.intersected(QRectF(0, 0, image.shape[1], image.shape[0]))
            edges = map(round, (box.top(), box.bottom(), box.left(), box.right()))
            self.crop.setText("" if box.isEmpty() else "{}:{},{}:{}".format(*edges))

    def _request_import(self) -> None:
        if not (paths := _parse_paths(self.frames)) or not _parse_paths(self.masks):
            self.error_label.setText("Choose the frames and their mask.")
        elif fields := self._collect_fields():
            self.import_requested.emit(paths, fields)


def _parse_paths(field: QLineEdit) -> list[Path]:
    names = (name.strip().strip('"') for name in field.text().split(_PATH_SEPARATOR))
    return [Path(name).expanduser() for name in names if name]

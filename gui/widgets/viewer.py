"""A cube's images and side tabs above its spectra. Live and Replay each have one."""

from collections.abc import Sequence

import numpy as np
from PyQt6.QtWidgets import QBoxLayout, QTabWidget, QWidget

from gui.controllers.inspector import Inspector, InspectorView, describe_cube
from gui.controllers.results import CubeResult, ShotView
from gui.controllers.session import Session
from gui.widgets.analysis_panel import AnalysisPanel
from gui.widgets.factories import (
    ElidedLabel,
    create_backend_box,
    create_card,
    create_column,
    create_frame,
    create_label,
    create_row,
    create_splitter,
)
from gui.widgets.image_panel import ImagePanel
from gui.widgets.library_panel import LibraryPanel
from gui.widgets.map_controls import MapControls, get_map_lookup_table
from gui.widgets.metadata_panel import MetadataPanel, WarningLabel
from gui.widgets.region_layer import DrawingModeBar, RegionLayer
from gui.widgets.spectra import SpectraPanel
from gui.widgets.white_patch import WhitePatchBox


class ShotPanels:
    """A raw frame and its mask."""

    def __init__(self) -> None:
        self.frame, self.mask = ImagePanel("Raw frame"), ImagePanel("Mask")

    def show_shot(self, view: ShotView) -> None:
        """Show the images and captions of `view`."""
        self.frame.show_image(view.frame)
        self.frame.caption.setText(view.settings_text)
        self.mask.show_image(view.mask)
        self.mask.caption.setText(view.index_text)

    def mark_stale(self, reason: str) -> None:
        """Mark both images as `ImagePanel.mark_stale` does."""
        self.frame.mark_stale(reason)
        self.mask.mark_stale(reason)


class CubeViewer(QWidget):
    """The screen lays out `backend_box`, `compare_box` and `white_patch_box`, and sets `badge`."""

    def __init__(self, name: str, session: Session) -> None:
        super().__init__()
        self.inspector = inspector = Inspector(session)
        self.backend_box = create_backend_box("The reconstruction backend.")
        tooltip = "A second backend, shown side by side on the same measurement."
        self.compare_box = create_backend_box(tooltip, "none")
        self.white_patch_box = WhitePatchBox(inspector)
        self.spectra = SpectraPanel(name, inspector, self.backend_box.currentData)
        self._create_image_panels()
        self._create_tabs()

        self._top_row = create_row(*self._cube_panels, self._tab_card)
        self.badge, self.summary_label = create_label(style="simulated"), ElidedLabel(style="muted")
        self.badge.hide()
        self.warning_label = WarningLabel()
        proportions = {create_frame(self._top_row): 53, self.spectra: 47}
        splitter = create_splitter(name, proportions, vertical=True)
        footer = create_row(self.badge, self.summary_label, expanding=self.summary_label)
        footer.addStrut(self.fontMetrics().height() + 4)
        self.setLayout(create_column(splitter, self.warning_label, footer, expanding=splitter))
        self._stale_reason, self._cube_count, self._map_type = "", 0, "band"
        self._arrange_panels(1)
        inspector.view_ready.connect(self._show_view)

    @property
    def selected_backends(self) -> list[str]:
        """The backend, followed by the compared one if there is one."""
        return [
            box.currentData() for box in (self.backend_box, self.compare_box) if box.currentData()
        ]

    def show_result(self, result: CubeResult) -> None:
        """Display `result`, once its view has been computed."""
        self._stale_reason = ""
        self.inspector.show_result(result)

    def show_shot(self, view: ShotView | None) -> None:
        """Show a raw frame and its mask. None, as for a finished cube, hides their tab."""
        self.tabs.setTabVisible(0, view is not None)
        if view:
            self.shot_panels.show_shot(view)

    def mark_stale(self, reason: str, include_frames: bool = True) -> None:
        """Dim the images and show `reason` until the next result. "" clears the mark."""
        self._stale_reason, view = reason, self.inspector.view
        for panel in self._cube_panels:
            panel.mark_stale(reason if panel is self.colour_panels[0] else reason and " ")
        if view and view.map_error:
            self.map_panels[0].mark_stale(view.map_error)
        self.spectra.plot.set_overlay_text("STALE" if reason and view else "")
        if include_frames:
            self.shot_panels.mark_stale(reason and " ")

    def _create_image_panels(self) -> None:
        self.controls, self.drawing_modes = MapControls(self.inspector), DrawingModeBar()
        self.colour_panels = [ImagePanel("Colour"), ImagePanel("Colour")]
        self.map_panels = [ImagePanel(self.controls.tool_box), ImagePanel("Compared")]
        self._cube_panels = [*self.colour_panels, *self.map_panels]
        self._region_layers = [
            RegionLayer(panel, self.inspector, self.drawing_modes, panel is self.colour_panels[0])
            for panel in self._cube_panels
        ]
        for panel in self._cube_panels:
            panel.linked_panels = self._cube_panels
            panel.pixel_hovered.connect(self.spectra.set_hovered_pixel)
        footer_height = self.controls.colour_bar.height()
        self.drawing_modes.setFixedHeight(footer_height)
        self.colour_panels[0].body.addWidget(self.drawing_modes)
        self.map_panels[0].body.addLayout(
            create_row(self.controls.slider, self.controls.colour_bar)
        )
        for panel in (self.colour_panels[1], self.map_panels[1]):  # keeps all four images aligned
            panel.body.addSpacing(footer_height + panel.body.spacing())

    def _create_tabs(self) -> None:
        self.shot_panels, self.metadata_panel = ShotPanels(), MetadataPanel()
        self.analysis_panel = AnalysisPanel(self.inspector)
        self.library_panel = LibraryPanel(self.inspector)
        self._shot_row = create_row(self.shot_panels.frame, self.shot_panels.mask)
        for index, panel in enumerate((self.shot_panels.frame, self.shot_panels.mask)):
            panel.setObjectName("")
            panel.body.setContentsMargins(0, 0, 0, 0)
            self._shot_row.setStretch(index, 1)
        self.tabs = QTabWidget()
        self.tabs.addTab(create_frame(self._shot_row), "Frame")
        self.tabs.addTab(self.analysis_panel, "Analysis")
        self.tabs.addTab(self.library_panel, "Library")
        self.tabs.addTab(self.metadata_panel, "Metadata")
        self.tabs.currentChanged.connect(
            lambda: self.inspector.set_matching(self.tabs.currentWidget() is self.library_panel)
        )
        self._tab_card = create_card(self.tabs, margin=6)

    def _show_view(self, view: InspectorView) -> None:
        cubes, lookup_table = view.result.cubes, get_map_lookup_table(view)
        map_images: Sequence[np.ndarray | None] = view.map_images or (None,)
        self._arrange_panels(len(cubes))
        self.map_panels[1].setVisible(len(view.map_images) > 1)
        for cube, image, panel in zip(
            cubes, view.result.colour_images, self.colour_panels, strict=False
        ):
            panel.show_image(image)
            panel.caption.setText(cube.provenance.backend)
        for cube, map_image, panel in zip(cubes, map_images, self.map_panels, strict=False):
            panel.show_image(map_image, lookup_table)
            backend = cube.provenance.backend * (len(view.map_images) > 1)
            name = view.layer.name if view.layer and not view.layer.classes else ""
            panel.caption.setText(", ".join(filter(None, (name, backend))))
        self.controls.show_view(view)
        self.spectra.show_view(view)
        if view.map_type != self._map_type:
            self._map_type = view.map_type
            if view.map_type != "band":
                self.tabs.setCurrentWidget(self.analysis_panel)
        # Only the visible tab is updated. A change of tab requests a new view.
        if (tab := self.tabs.currentWidget()) is self.metadata_panel:
            self.metadata_panel.show_fields(describe_cube(view.cube))
        elif isinstance(tab, AnalysisPanel | LibraryPanel):
            tab.show_view(view)
        self.summary_label.setText(view.result.summary_text)
        self.warning_label.show_warnings(view.warnings)
        self.mark_stale(self._stale_reason, include_frames=False)

    def _arrange_panels(self, cube_count: int) -> None:
        """Show a colour image and a map for each cube. With two, the frame and mask are stacked."""
        if cube_count == self._cube_count:
            return
        self._cube_count, directions = cube_count, QBoxLayout.Direction
        is_single = cube_count == 1
        self._shot_row.setDirection(directions.LeftToRight if is_single else directions.TopToBottom)
        for panel in (self.colour_panels[1], self.map_panels[1]):
            panel.setVisible(not is_single)
        for index, stretch in enumerate((10, 10, 10, 10, 19 if is_single else 11)):
            self._top_row.setStretch(index, stretch)

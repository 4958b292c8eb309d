"""The status bar of every screen: the simulated mark, the rig's components, and live metrics."""

from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtWidgets import QStatusBar

from gui import dialogs
from gui.controllers.capture import JOB_TITLE as CAPTURE_JOB_TITLE
from gui.controllers.choices import ENERGY_LABEL
from gui.controllers.live import LiveMetrics
from gui.controllers.rig import SCENE_NAMES
from gui.controllers.rig_files import describe_components
from gui.controllers.session import Session
from gui.widgets.factories import (
    STATUS_SYMBOLS,
    STRETCH,
    ElidedLabel,
    create_combo_box,
    create_frame,
    create_label,
    create_row,
    format_tooltip,
    set_style,
)

_CUBE_FILE_ITEM = "cube file…"
_METRIC_TOOLTIPS = {
    "00.0 cubes/s": "Cubes a second that reach the window.",
    "latency 0000 ms": "From the start of the newest frame until the window has its cube.",
    "000 / 000 mJ (est.)": f"A cube's energy by each backend: an {ENERGY_LABEL}.",
    "agreement 0.00": "How well the frame shows its mask. A wrong mask scores near 0.",
}
"""Keyed by the widest text of each label."""
_METRICS_INTERVAL_MS = 250
_AGE_INTERVAL_MS = 60_000


class StatusBar(QStatusBar):
    """`component_labels` are the camera, the aperture, the calibration and the white."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._rig = session, session.rig
        self._metrics: LiveMetrics | None = None
        self.setSizeGripEnabled(False)
        tooltip = "What the simulated bench looks at."
        self.scene = create_combo_box(tooltip, dict.fromkeys(SCENE_NAMES, ""))
        self.scene.addItem(_CUBE_FILE_ITEM)
        self.scene.activated.connect(self._select_scene)
        self.simulated = create_frame(
            create_row(create_label("SIMULATED", "simulated"), "Scene", self.scene)
        )
        self.component_labels = [create_label() for _ in range(4)]
        self.job = create_label(style="title")
        self.metric_labels = [
            ElidedLabel(style="figure", width_text=text) for text in _METRIC_TOOLTIPS
        ]
        for label, tooltip in zip(self.metric_labels, _METRIC_TOOLTIPS.values(), strict=True):
            label.setToolTip(format_tooltip(tooltip))
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._metrics_frame = create_frame(create_row(*self.metric_labels))
        layout = create_row(
            self.simulated, *self.component_labels, self.job, STRETCH, self._metrics_frame
        )
        layout.setContentsMargins(6, 0, 6, 0)
        layout.setSpacing(10)
        layout.addStrut(self.scene.sizeHint().height())
        self.addPermanentWidget(create_frame(layout), 1)
        self._metrics_timer, self._age_timer = QTimer(self), QTimer(self)
        self._metrics_timer.setSingleShot(True)
        self._metrics_timer.timeout.connect(self._update_metrics)
        self._age_timer.timeout.connect(self._update_components)
        self._age_timer.start(_AGE_INTERVAL_MS)
        self._rig.changed.connect(self._update_components)
        self._update_components()
        self._update_metrics()

    def show_metrics(self, metrics: LiveMetrics | None) -> None:
        """Show `metrics`, or hide them for None, at a rate at which they can be read."""
        self._metrics = metrics
        if not self._metrics_timer.isActive():
            self._metrics_timer.start(_METRICS_INTERVAL_MS)

    def _update_metrics(self) -> None:
        self._metrics_frame.setVisible(self._metrics is not None)
        if metrics := self._metrics:
            energies = " / ".join(
                f"{energy_mj:.{int(energy_mj < 10)}f}" for energy_mj in metrics.energies_mj
            )
            texts = (
                f"{metrics.cubes_per_s:.1f} cubes/s" if metrics.cubes_per_s else "",
                f"latency {1000 * metrics.latency_s:.0f} ms",
                energies and f"{energies} mJ (est.)",
                "" if metrics.agreement is None else f"agreement {metrics.agreement:.2f}",
            )
            for label, text in zip(self.metric_labels, texts, strict=True):
                label.setText(text)

    def _update_components(self) -> None:
        rig = self._rig
        bench = rig.rig.bench if rig.rig else None
        self.simulated.setVisible(bench is not None)
        self.scene.setEnabled(rig.job in ("", CAPTURE_JOB_TITLE))
        if bench and not rig.job:
            name = bench.scene.name
            self.scene.setCurrentText(name if name in SCENE_NAMES else _CUBE_FILE_ITEM)
        for component, label in zip(describe_components(rig), self.component_labels, strict=True):
            state = "" if component.state == "ready" else f": {component.state}"
            label.setText(f"{STATUS_SYMBOLS[component.level]} {component.name}{state}")
            label.setToolTip(format_tooltip(component.detail))
            set_style(label, component.level)
        self.job.setText(rig.job and f"{rig.job.capitalize()}…")

    def _select_scene(self) -> None:
        name = self.scene.currentData() or dialogs.select_file(self, "A scene", dialogs.CUBE_FILTER)
        if name:
            self._rig.set_scene(str(name), self._session.files)
        else:
            self._update_components()
